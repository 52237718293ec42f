import unittest

from tools.lint.messages import check


class FlagsInMessages(unittest.TestCase):
    def test_refuses_flags_and_commands_in_the_library(self) -> None:
        for source, name in (
            ('"raise its --max-clients."', "--max-clients"),
            ('"would fit (--ctx-size {})"', "--ctx-size"),
            ('"download it with -hf."', "-hf"),
            ('"-ts/--tensor-split has too many"', "-ts"),
            ("\"run 'keel devices' to see them\"", "keel devices"),
            ('R"(a "quoted" --quota)"', "--quota"),
            ('f(\'"\', "see https://example.org, or -sm tensor")', "-sm"),
        ):
            with self.subTest(source=source):
                violations = check("src/runtime/a.cpp", f"\n{source};\n")
                self.assertIn(f"src/runtime/a.cpp:2: the library names '{name}'", violations[0])

    def test_accepts_other_hyphens_and_comments(self) -> None:
        for source in (
            '"a plug-in, -00001-of-00002.gguf, {}-byte, -inf"',
            '"-w -DGROUP={} -cl-std=CL1.2"',
            '"<!-- a page"',
            '// The program calls this for "--quota".',
            "--count; x = -y;",
        ):
            with self.subTest(source=source):
                self.assertEqual(check("src/runtime/a.cpp", source), [])

    def test_lets_the_programs_name_their_flags(self) -> None:
        self.assertEqual(check("apps/cli/main.cpp", '"see --help"'), [])
