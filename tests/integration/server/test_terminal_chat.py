"""`keel chat` at a terminal."""

import json
import os
import pty
import select
import subprocess
import termios
import time
from contextlib import contextmanager

import pytest
from programs import KEEL
from servers import TIMEOUT

TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }};{% endfor %}"
READY = b"\x1b[?2004h> "


class Terminal:
    def __init__(self, side, folder):
        self.side, self.folder = side, folder

    def type(self, keys, prompt=READY):
        """Returns what is printed until the next prompt."""
        os.write(self.side, keys.encode())
        shown, deadline = b"", time.monotonic() + TIMEOUT
        while prompt not in shown or termios.tcgetattr(self.side)[3] & termios.ICANON:
            assert time.monotonic() < deadline, shown
            if select.select([self.side], [], [], 0.02)[0]:
                shown += os.read(self.side, 65536)
        return shown.decode(errors="replace")

    def messages(self):
        assert "saved" in self.type("/save saved.json\r")
        return [each["content"] for each in json.loads((self.folder / "saved.json").read_text())["messages"]]


@contextmanager
def chatting(model, folder, *flags, leave=b"\x04", status=0):
    side, own = pty.openpty()
    termios.tcsetwinsize(own, (24, 80))
    command = [
        KEEL,
        "chat",
        "-m",
        model,
        "--device",
        "cpu",
        "-t",
        1,
        "-n",
        6,
        "--chat-template",
        TEMPLATE,
        *flags,
    ]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        map(str, command), stdin=own, stdout=own, stderr=own, cwd=folder, env=environment
    ) as chat:
        try:
            terminal = Terminal(side, folder)
            terminal.type("")
            yield terminal
            os.write(side, leave)
            assert chat.wait(TIMEOUT) == status
            assert termios.tcgetattr(own)[3] & termios.ICANON
        finally:
            chat.kill()
            os.close(side)
            os.close(own)


@pytest.mark.parametrize(
    "text", ["def f():\n\treturn 1\n\n/exit\nnaïve", "/a\tline \\\n" * 200 + "end"], ids=["short", "long"]
)
def test_a_paste_is_one_message_with_its_tabs(model, tmp_path, text):
    with chatting(model, tmp_path) as terminal:
        terminal.type("see \x1b[200~" + text.replace("\n", "\r") + "\x1b[201~\tok\r")
        assert terminal.messages()[::2] == [f"see {text}\tok"]


def test_ctrl_c_clears_a_line_and_then_leaves(model, tmp_path):
    with chatting(model, tmp_path, leave=b"\x03", status=130) as terminal:
        terminal.type("half typed\x03")
        terminal.type("whole\r")
        assert terminal.messages()[::2] == ["whole"]


def test_only_a_typed_backslash_continues_a_line(model, tmp_path):
    with chatting(model, tmp_path) as terminal:
        terminal.type("dropped\\\r", b"\x1b[?2004h  ")
        terminal.type("\x03")
        terminal.type("one\\\r", b"\x1b[?2004h  ")
        terminal.type("\x1b[200~two\r\nC:\\\x1b[201~\r")
        assert terminal.messages()[::2] == ["one\ntwo\nC:\\"]


def test_commands(model, tmp_path):
    (tmp_path / "my notes").write_text("one\r\ntwo\r\n", encoding="utf-8-sig")
    with chatting(model, tmp_path, "-sys", "be brief", "-s", 1, "--temp", 5) as terminal:
        assert "/regen" in terminal.type("/help\r")
        assert "no answer yet" in terminal.type("/regen\r")
        assert "no command /regne" in terminal.type("/regne\r")
        assert "No such file" in terminal.type("/read absent\r")
        assert "not a saved conversation" in terminal.type("/save my notes\r")
        terminal.type("/read 'my notes'\r")
        terminal.type("/usr/bin is what?\r")
        first = terminal.messages()
        assert first[:2] == ["be brief", "one\ntwo\n\n/usr/bin is what?"]
        terminal.type("/regen\r")
        second = terminal.messages()
        assert (second[:2], len(second), second[2] == first[2]) == (first[:2], 3, False)
    with chatting(model, tmp_path) as terminal:
        assert "not valid JSON" in terminal.type("/load my notes\r")
        terminal.type("/load saved.json\r")
        terminal.type(" /help\r")
        assert terminal.messages()[:4] == [*second, " /help"]


def test_version_1_of_the_file_loads_and_keeps_what_the_model_no_longer_sees(model, tmp_path):
    messages = [{"role": role, "content": role * 5} for role in ("user", "assistant") * 4]
    (tmp_path / "old.json").write_text(
        json.dumps({"format": "keel-chat", "version": 1, "messages": messages})
    )
    with chatting(model, tmp_path, "-c", 128) as terminal:
        terminal.type("/load old.json\r")
        assert "no longer sees" in terminal.type("more\r")
        assert terminal.messages()[:9] == [*(each["content"] for each in messages), "more"]
