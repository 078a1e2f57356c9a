"""The job.sh of every release runs `python -m launch.commands.job`, so that module stays here."""
