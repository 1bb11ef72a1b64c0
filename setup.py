"""Puts the start-up hook at the top of site-packages, which setup.cfg cannot express. The metadata is there."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

HOOK_FILES = ("_fairseq_nucleus_startup.py", "fairseq_nucleus_startup.pth")


class BuildWithHook(build_py):
    def run(self) -> None:
        super().run()
        # An editable wheel takes nothing from the build folder.
        top = self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib
        for name in HOOK_FILES:
            self.copy_file(str(Path("fairseq_nucleus", "plugin", name)), str(Path(top, name)))


setup(cmdclass={"build_py": BuildWithHook})
