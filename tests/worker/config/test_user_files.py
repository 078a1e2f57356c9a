"""Presets, --env-arg values, Collect configs and host files, as people write them."""

import math

import pytest

from worker.common.errors import InputError
from worker.common.host_list import host_list
from worker.config.presets import read_preset
from worker.envs.collect.config import Config, read_config
from worker.envs.make import env_arguments
from worker.settings import Settings


@pytest.fixture
def preset(tmp_path):
    def read(text):
        (tmp_path / "mine.toml").write_bytes(text.encode())
        return read_preset(str(tmp_path / "mine.toml"))

    return read


def test_a_preset_takes_every_spelling_of_a_flag(preset):
    text = '\ufeffW = 2\r\n--max_step = 1e6\r\nh-dim = "64, 32"\r\nno-tensorboard = true\r\nno-normalize = false\r\n'
    expected = {"num_workers": 2, "max_step": 1_000_000, "h_dim": (64, 32), "tensorboard": False, "normalize": True}
    assert preset(text) == expected


def test_a_presets_arguments_reach_the_environment_as_written(preset):
    values = preset('[env-arg]\nlevel = "3"\nwind = false\nrange = [-inf, 1]\nstart = 2024-11-12\nlink = "a,b=c"')
    expected = {"level": "3", "wind": False, "range": [-math.inf, 1], "start": "2024-11-12", "link": "a,b=c"}
    assert env_arguments(Settings(**values)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lr = 0.1\nalg = A3C", 'line 2.*alg = "A3C"'),
        ("wait = true", "not a flag that a preset can set"),
        ("no-lr = true", "not a flag"),
        ("normalize = true\nno-normalize = true", "set twice"),
    ],
)
def test_bad_presets_are_refused_with_the_cause(preset, text, message):
    with pytest.raises(InputError, match=message):
        preset(text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("FALSE", False),
        (" false", False),
        ("[true, False]", [True, False]),
        ("-inf", -math.inf),
        ("None", None),
        ("'true'", "true"),
        ("8x8", "8x8"),
        ("{[1]}", "{[1]}"),
        ("", ""),
    ],
)
def test_an_argument_is_a_literal_or_else_text(text, value):
    assert env_arguments(Settings(env_arg=(f"key={text}",))) == {"key": value}


def test_arguments_joined_by_a_comma_are_not_taken_for_one_text():
    with pytest.raises(InputError, match=r"--env-arg: '50,agents=5'.*Repeat the flag"):
        env_arguments(Settings(env_arg=("cities=50,agents=5",)))


def test_a_collect_config_may_declare_xml_namespaces(tmp_path):
    root = '<config xmlns="urn:lab" xmlns:xsi="urn:schema" xsi:schemaLocation="collect.xsd">'
    (tmp_path / "maze.xml").write_text(f'{root}<maze xmlns="urn:lab" size="8" /></config>')
    assert read_config(tmp_path / "maze.xml") == Config(size=8)


@pytest.mark.parametrize(
    "markup",
    [
        "<![foo[x]]>",
        "<![ ]>",
        "<![CDATA[<object num_goal=2/>]]>",
        "<!object num_goal=2>",
        "</object num_goal=2>",
        "<?object num_goal=2?>",
        "<!ENTITY a 'b'>",
        "&#" + "9" * 5000,
    ],
    ids=lambda markup: markup[:12],
)
def test_markup_that_would_go_unread_in_a_collect_config_is_refused_outside_a_comment(tmp_path, markup):
    file = tmp_path / "maze.xml"
    file.write_text(f'<?xml version="1.0"?><!DOCTYPE config><maze size=8 />\n<!-- {markup} -->')
    assert read_config(file) == Config(size=8)
    file.write_text(f"<maze size=8 />\n{markup}\n")
    with pytest.raises(InputError, match=r"maze.xml: line 2: .* is neither a tag nor a comment"):
        read_config(file)


@pytest.mark.parametrize(
    "header",
    ["name", '"Name"', "NODELIST CPUS", "Server", "IP address", "host_name;max workers", "node,slots", "hosts:"],
)
def test_a_host_files_header_is_no_host(tmp_path, header):
    (tmp_path / "hosts").write_text(f"{header}\nname1,2.0\nserver\n")
    assert host_list(tmp_path / "hosts") == ("name1:2", "server")


def test_a_word_that_may_be_a_header_or_a_host_is_not_guessed_at(tmp_path):
    (tmp_path / "hosts").write_text("server\nnode1\n")
    with pytest.raises(InputError, match="line 1: 'server' could be a header or a host"):
        host_list(tmp_path / "hosts")
    (tmp_path / "hosts").write_text("server:2\nname slots=3\n")
    assert host_list(tmp_path / "hosts") == ("server:2", "name:3")
