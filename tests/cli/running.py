"""Running the command in this process, which is quick."""

import json

from click.testing import CliRunner

from framewell.cli import main


class Command:
    def __init__(self, url, token=None):
        self.url = url
        self.token = token

    def run(self, *words):
        """Anything that would have been a traceback is raised."""
        env = {"FRAMEWELL_URL": self.url, "FRAMEWELL_TOKEN": self.token}
        return CliRunner().invoke(main, [str(word) for word in words], env=env, catch_exceptions=False)

    def __call__(self, *words):
        result = self.run(*words)
        assert result.exit_code == 0, result.output
        return result

    def json(self, *words):
        return json.loads(self(*words, "--json").stdout)

    def fails(self, *words):
        """The message."""
        result = self.run(*words)
        assert result.exit_code in (1, 2), result.output
        return result.stderr
