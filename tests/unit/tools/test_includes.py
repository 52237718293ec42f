import unittest

from tools.lint.includes import check


class IncludeDirection(unittest.TestCase):
    def test_accepts(self) -> None:
        for path, target in (
            ("src/graph/a.cpp", '"base/errors.h"'),
            ("src/graph/a.cpp", '"keel/graph/graph.h"'),
            ("src/graph/a.cpp", "<fmt/core.h>"),
            ("src/hub/a.cpp", '"formats/metadata.h"'),
            ("src/backends/remote/a.cpp", '"rpc/wire/link.h"'),
            ("apps/cli/commands/a.cpp", '"server/metrics.h"'),
            ("src/backends/cpu/a.cpp", '"backends/cpu/b.h"'),
            ("src/backends/list.cpp", '"backends/cpu/driver.h"'),
            ("include/keel/device/a.h", '"keel/base/status.h"'),
            ("include/keel/device/a.h", "<vector>"),
            ("tests/base/a.cpp", '"engine/session.h"'),
        ):
            with self.subTest(path=path, target=target):
                self.assertEqual(check(path, f"#include {target}\n"), [])

    def test_refuses(self) -> None:
        for path, target, reason in (
            ("src/base/a.cpp", '"tensor/half.h"', "tensor is not in a row above base"),
            ("src/base/a.cpp", "<keel/tensor/dtype.h>", "tensor is not in a row above base"),
            ("src/formats/gguf/a.cpp", '"jinja/text.h"', "jinja is not in a row above formats"),
            ("src/backends/remote/a.cpp", '"rpc/worker/session.h"', "rpc/worker is not in a row above"),
            ("apps/server/a.cpp", '"cli/job.h"', "cli is not in a row above server"),
            ("src/jinja/a.cpp", '"formats/metadata.h"', "formats is not in a row above jinja"),
            ("src/backends/cpu/a.cpp", '"backends/reference/b.h"', "may not include backend reference"),
            ("include/keel/base/a.h", '"keel/graph/graph.h"', "graph is not in a row above base"),
            ("include/keel/graph/a.h", '"base/errors.h"', "no private one"),
            ("include/keel/graph/a.h", "<fmt/core.h>", "no third-party header"),
            ("src/base/a.cpp", '"../engine/session.h"', "spell the path"),
            ("src/backends/a.cpp", '"cpu/driver.h"', "spell the path"),
            ("src/runtime/a.cpp", '"support/temp_dir.h"', "spell the path"),
        ):
            with self.subTest(path=path, target=target):
                (violation,) = check(path, f"// First line.\n  #  include {target}  // Why.\n")
                self.assertIn(f"{path}:2:", violation)
                self.assertIn(reason, violation)

    def test_refuses_a_folder_without_a_row(self) -> None:
        (violation,) = check("src/misc/a.cpp", "")
        self.assertIn("misc is not a layer", violation)
