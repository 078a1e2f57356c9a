"""As much of W&B's server as a run needs to log and to resume, on loopback."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class WandbServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.histories = {}
        """The rows of each run, by its id."""
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def answer(self, query, variables):
        project = {"id": "1", "name": "launch", "entity": {"id": "1", "name": "someone"}}
        if "upsertBucket" in query:
            name = variables.get("name") or variables["id"]
            self.histories.setdefault(name, [])
            return {"upsertBucket": {"bucket": {"id": name, "name": name, "project": project}, "inserted": True}}
        if "RunResumeStatus" in query:
            rows = self.histories.get(variables["name"])
            bucket = {"id": variables["name"], "name": variables["name"], "historyLineCount": len(rows or [])}
            bucket |= {"historyTail": json.dumps(list(map(json.dumps, (rows or [])[-1:]))), "eventsTail": "[]"}
            bucket |= {"config": "{}", "summaryMetrics": "{}", "wandbConfig": '{"t": 1}'}
            bucket |= {"eventsLineCount": 0, "logLineCount": 0}
            return {"model": project | {"bucket": None if rows is None else bucket}}
        if "createRunFiles" in query:
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []}}
        if "viewer" in query:
            return {"viewer": {"id": "1", "entity": "someone", "username": "someone", "teams": {"edges": []}}}
        return {"serverInfo": {"features": []}} if "serverInfo" in query else {}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        text = (gzip.decompress(data) if self.headers["Content-Encoding"] == "gzip" else data).decode()
        request, server, answer = json.loads(text), self.server, {}
        if not self.path.endswith("/file_stream"):
            answer = {"data": server.answer(request.get("query", ""), request.get("variables") or {})}
        elif history := request.get("files", {}).get("wandb-history.jsonl"):
            server.histories[self.path.split("/")[-2]][history["offset"] :] = map(json.loads, history["content"])
        body = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
