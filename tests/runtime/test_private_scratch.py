import numpy as np

import scaleclust as sc
from scaleclust.runtime import Blocks, Runtime


def test_scratch_is_private_in_an_open_folder(tmp_path):
    tmp_path.chmod(0o777)
    with sc.resources(scratch=tmp_path, checkpoint_seconds=0), Runtime.start("test") as runtime:
        runtime.identify("input", {})
        rows = Blocks([np.arange(9)])
        kept = runtime.checkpoint("stage", lambda: runtime.keep(np.negative, rows, nbytes=1e15))
        assert kept.leases
        folders = list(tmp_path.iterdir())
        assert {folder.name.split("-")[1] for folder in folders} == {"run", "checkpoints"}
        assert {folder.stat().st_mode & 0o777 for folder in folders} == {0o700}
        blocks = [path for path in tmp_path.glob("*/*/*") if path.is_file()]
        assert {path.stat().st_mode & 0o777 for path in blocks} == {0o600}
    assert tmp_path.stat().st_mode & 0o777 == 0o777
