"""Option parsing computes digests, and must not wait for torch to import."""

import subprocess
import sys


def test_digest_module_does_not_import_torch():
    code = "import sys, ttp_lightning.core.digest; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
