"""Reading the report of `pyverbs doctor --json`."""

import json


class Report:
    """Checks what every report promises, whatever it found."""

    def __init__(self, result):
        assert "Traceback" not in result.stderr, result.stderr
        parsed = json.loads(result.stdout)
        self.findings = parsed["findings"]
        self.faults = [(found["level"], found["check"]) for found in self.findings if found["level"] != "ok"]
        healthy = all(level == "warning" for level, _ in self.faults)
        assert (parsed["ok"], result.returncode) == (healthy, 0 if healthy else 1), result
        self.last = self.findings[-1]

    def fault(self, check, level="error"):
        """The one finding of this check that is not ok."""
        matches = [found for found in self.findings if found["check"] == check and found["level"] != "ok"]
        assert [found["level"] for found in matches] == [level], self.findings
        return matches[0]

    def cure(self, check, level="error"):
        return [command.replace("sudo ", "") for command in self.fault(check, level)["commands"]]

    def transfers(self):
        return [
            (found["device"], found["port"], found["level"]) for found in self.findings if found["check"] == "loopback"
        ]
