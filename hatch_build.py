"""Builds the kernels' extension into the wheel. Where that fails the wheel is pure, and they are built on first use."""

import os
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class KernelsHook(BuildHookInterface):
    scratch = None

    def initialize(self, version, build_data):
        if os.name != "posix":
            return
        sys.path.insert(0, os.path.join(self.root, "src"))
        from subfloor.kernels import building
        from subfloor.model.errors import SubfloorError

        name = building.file_name()
        try:
            content = building.build()
        except SubfloorError as error:
            self.app.display_warning(f"The kernels will be built on first use instead. {error}")
            return
        if version == "editable":
            self._place_in_checkout(Path(building.FOLDER, name), content)
            return
        self.scratch = tempfile.mkdtemp()
        path = Path(self.scratch, name)
        path.write_bytes(content)
        build_data["force_include"][str(path)] = f"subfloor/kernels/{name}"
        build_data["pure_python"] = False
        if building.IS_STABLE_ABI:
            build_data["tag"] = "cp311-abi3-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")
        else:
            build_data["infer_tag"] = True

    def _place_in_checkout(self, path, content):
        from subfloor.host.files import write_atomically

        try:
            write_atomically(str(path), content)
            for stale in set(path.parent.glob("_native_*.so")) - {path}:
                stale.unlink()
        except OSError as error:
            self.app.display_warning(f"The kernels will be built on first use instead. {error}")

    def finalize(self, version, build_data, artifact_path):
        if self.scratch:
            shutil.rmtree(self.scratch)
