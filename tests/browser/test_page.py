import shutil

import pytest
from programs import BUILD, fetch_hub_model
from random_model import write_reciter
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from servers import eventually, serving, working

TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }};{% endfor %}assistant: <think>"


class Page:
    def __init__(self, driver):
        self.driver = driver

    def visit(self, server):
        self.driver.get_log("browser")
        self.driver.get(f"http://127.0.0.1:{server.port}/")

    def find(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        return self.driver.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map((each) => each.textContent)", selector
        )

    def press(self, label, which=-1):
        """By keyboard."""
        self.driver.find_elements(By.XPATH, f"//*[self::button or self::a][.='{label}']")[which].send_keys(
            Keys.ENTER
        )

    def type(self, *keys):
        self.driver.switch_to.active_element.send_keys(*keys)

    def configure(self, **settings):
        self.press("Settings")
        for name, value in settings.items():
            field = self.find(f"[name={name}]")[0]
            field.send_keys(Keys.CONTROL, "a")
            field.send_keys(value)
        self.press("Done")
        eventually(lambda: self.driver.execute_script("return localStorage['keel.v1.settings']"))

    def answers(self):
        eventually(self.find("#send")[0].is_displayed)
        return self.texts(".assistant .text")

    def ask(self, question):
        eventually(lambda: self.find("#model option"))
        self.find("#input")[0].send_keys(question, Keys.ENTER)

    def photograph(self, name):
        for scheme, width, height in (
            ("dark", 390, 760),
            ("dark", 1100, 720),
            ("light", 390, 760),
            ("light", 1100, 720),
        ):
            features = [{"name": "prefers-color-scheme", "value": scheme}]
            self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
            metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
            self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
            assert self.driver.execute_script("return document.documentElement.scrollWidth") <= width
            assert self.driver.save_screenshot(BUILD / f"tests/browser/{name}-{scheme}-{width}.png")


@pytest.fixture(scope="module")
def page():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ("--headless", "--no-sandbox", "--no-proxy-server", "--disable-background-networking"):
        options.add_argument(flag)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.add_argument("--window-size=1100,800")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield Page(driver)


def test_a_conversation_with_a_real_model(page):
    with (
        working() as worker,
        serving("-hf", fetch_hub_model(), "-c", 4096, "--rpc", worker.address, "-ngl", 12) as server,
    ):
        page.visit(server)
        page.configure(temperature="0", system="You are a concise assistant.")
        page.ask("What is the capital of France?")
        assert "Paris" in page.answers()[0]

        page.ask("Write a very long story about a ship.")
        eventually(lambda: len(page.texts(".assistant .text")[-1]) > 20)
        page.type(Keys.ESCAPE)
        assert len(page.answers()) == 2
        assert page.texts(".note")[-1] == "Stopped"
        eventually(lambda: server.metric("requests_abandoned_total") == 1)

        page.press("Edit", -2)
        page.type(Keys.CONTROL, "a")
        page.type("Write a short Python function that adds two numbers. Give only the code.", Keys.ENTER)
        answers = page.answers()
        assert (len(answers), "def " in answers[1]) == (2, True)
        generated = server.metric("generated_tokens_total")
        page.press("Regenerate")
        assert page.answers() == answers
        assert server.metric("generated_tokens_total") > generated

        page.driver.refresh()
        assert eventually(page.answers) == answers
        page.photograph("chat")
        page.press("New chat")
        assert page.answers() == []
        page.press("What is the capital of France?")
        assert page.answers() == answers

        page.press("Status")
        eventually(lambda: page.texts("#status .badge") == ["loaded", "connected"])
        assert page.texts(".layers") == ["Layers: 19-29, output", "Layers: 0-18"]
        page.photograph("status")
        assert [each for each in page.driver.get_log("browser") if each["level"] != "INFO"] == []
        worker.kill()
        eventually(lambda: "lost" in page.texts("#status .badge"))


def test_markup_in_an_answer_stays_inert(page, tmp_path):
    markup = '<script>window.ran = 1</script><img src="/in-html" onerror="window.ran = 1">'
    script = [
        f"Hm. {markup}",
        "</think>",
        f"## A **title**\n\n{markup}\n\n![picture](http://127.0.0.1:9/remote.png) "
        "[link](javascript:window.ran=1)\n\n",
        f"```html\n{markup}\n```\n\n```constructor\n</code>{markup}\n```\n\n"
        "| a | b |\n|--|--:|\n| `x` | 2 |\n\n- one\n- two",
    ]
    write_reciter(tmp_path, script)
    flags = ("--chat-template", TEMPLATE, "--temp", 0, "--api-key", "secret", "-a", markup)
    with serving("-m", tmp_path, "--device", "cpu", "-c", 512, *flags) as server:
        page.visit(server)
        eventually(lambda: page.find("#settings[open]"))
        page.type("secret", Keys.ENTER)
        page.ask(markup)
        assert markup in page.answers()[0]
        assert page.texts(".assistant .reasoning") == [script[0]]
        assert not page.find(".assistant .reasoning")[0].is_displayed()
        assert page.texts(".text strong, .text td, .text li") == ["title", "x", "2", "one", "two"]
        assert page.texts("pre code") == [f"{markup}\n", f"</code>{markup}\n"]
        assert page.find("pre .hljs-name")
        assert [each.get_attribute("href") for each in page.find(".text a")] == [
            "http://127.0.0.1:9/remote.png"
        ]
        page.photograph("markup")

        page.ask("x" * 600)
        assert "longer than the context" in eventually(lambda: page.texts("#notice")[0])
        assert (len(page.answers()), page.find("#input")[0].get_attribute("value")) == (1, "x" * 600)
        page.press("Status")
        assert markup in eventually(lambda: page.texts("#status h2"))[0]

        assert page.find("body script, body img:not(.brand img)") == []
        assert page.driver.execute_script("return window.ran") is None
        loaded = page.driver.execute_script(
            "return performance.getEntriesByType('resource').map((each) => each.name)"
        )
        assert {name.split("/")[3] for name in loaded} == {"web", "v1", "status"}
        assert "secret" not in str(page.driver.execute_script("return {...localStorage}"))
