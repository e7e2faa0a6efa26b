"""The manual's first transfer, as its reader makes it: two files outside the checkout, and a pasted line."""

import os
import subprocess
import sys

from tests.test_docs import BLOCK, ROOT

RECEIVER, SENDER = (source for _, source in BLOCK.findall((ROOT / "docs/guide/first-transfer.md").read_text()))


def test_the_first_transfer(tmp_path):
    (tmp_path / "receiver.py").write_text(RECEIVER)
    (tmp_path / "sender.py").write_text(SENDER)
    (tmp_path / "other_shape.py").write_text(SENDER.replace("(1000, 1000)", "(500, 2000)"))
    options = {"cwd": tmp_path, "env": os.environ | {"PYVERBS_BACKEND": "shm"}, "text": True}
    with subprocess.Popen([sys.executable, "receiver.py"], stdout=subprocess.PIPE, **options) as receiver:
        try:
            offer = receiver.stdout.readline()
            wrong, right = (
                subprocess.run([sys.executable, name], input=offer, capture_output=True, timeout=60, **options)
                for name in ("other_shape.py", "sender.py")
            )
            assert wrong.returncode and "LayoutError" in wrong.stderr
            assert right.stdout.endswith("sent 8000000 bytes\n") and (right.returncode, right.stderr) == (0, "")
            assert receiver.communicate(timeout=60)[0] == "received 8000000 bytes intact\n"
            assert receiver.returncode == 0
        finally:
            receiver.kill()
