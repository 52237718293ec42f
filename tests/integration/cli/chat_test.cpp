#include <csignal>

#include "formats/json_file.h"
#include "support/cli_fixture.h"
#include "support/paths.h"

namespace keel::test {
namespace {

class ChatCommand : public CliTest {
 protected:
  ChatCommand() {
    draft.metadata.set("tokenizer.chat_template",
                       "{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}a:");
    draft.write(model);
  }
  Outcome chat(std::string_view input, const std::string& flags = "-n 6") const {
    return keel(on_model("chat --temp 0 --ignore-eos " + flags),
                {.input_path = folder.write("input", input)});
  }
};

TEST_F(ChatCommand, AnswersWhatTheTemplateWrites) {
  const Outcome outcome = chat("one\n", "-n 6 -sys brief");
  ASSERT_TRUE(exits_with(outcome, 0));
  EXPECT_EQ(outcome.out, output_of(on_model("run --temp 0 --ignore-eos -n 6 -p s:brief;u:one;a:")) + "\n");
}

TEST_F(ChatCommand, RemembersEarlierTurns) {
  const std::string source =
      "{{ raise_exception(messages | map(attribute='content') | join('+')) if messages[1] else 'x' }}";
  const Outcome outcome =
      chat("one\ntwo\n", "-n 3 -l 55+999 --chat-template-file " + folder.write("template", source));
  EXPECT_TRUE(exits_with(outcome, 1, {"one+777+two"}));
  EXPECT_TRUE(
      exits_with(chat("one\ntwo\n", "-n 3 -sp -l 298+999 --chat-template-file " + (folder / "template")), 1,
                 {"one++two"}));
}

TEST_F(ChatCommand, ReadsWhatWindowsSaves) {
  using namespace std::string_view_literals;
  const std::string turns = chat("a\nb\n").out;
  const std::string one_turn = chat("", "-n 6 -f " + folder.write("clean", "a\nb\n")).out;
  ASSERT_FALSE(one_turn.empty());
  for (const std::string_view saved : {"\xEF\xBB\xBF"
                                       "a\r\nb\r\n"sv,
                                       "\xFF\xFE"
                                       "a\0\r\0\n\0b\0\r\0\n\0"sv}) {
    EXPECT_EQ(chat(saved).out, turns);
    EXPECT_EQ(chat("", "-n 6 -f " + folder.write("saved", saved)).out, one_turn);
  }
}

TEST_F(ChatCommand, SaysWhenTheContextIsFull) {
  EXPECT_TRUE(exits_with(chat("1\n2\n3\n4\n5\n6\n7\n", "-n 6 -c 48"), 0, {"no longer sees the oldest"}));
  EXPECT_TRUE(exits_with(chat("1\n", "-c 48"), 0, {"the answer stops here", "48"}));
  EXPECT_TRUE(exits_with(chat(std::string(99, '7'), "-c 48"), 1, {"48"}));
}

TEST_F(ChatCommand, CtrlCStopsTheAnswerAndNotTheProgram) {
  Process process(on_model("chat --ignore-eos -c 1000000 -ub 4"),
                  {.input_path = folder.write("input", "one\n")});
  ASSERT_TRUE(process.read_output());
  process.send(SIGINT);
  EXPECT_TRUE(exits_with(process.wait(), 0, {"interrupted"}));
}

TEST_F(ChatCommand, NamesWhatATemplateLacks) {
  EXPECT_TRUE(exits_with(chat("", "--chat-template {{1|wordwrap}}"), 1, {"chat template", "wordwrap"}));
}

TEST_F(CliTest, TraceShowsQueuesOpsAndTransfers) {
  output_of(on_model("run -p hello -n 2 --device cpu,reference -ts 1,1 --trace", {folder / "trace.json"}));
  const Json trace = must(formats::read_json_file(folder / "trace.json"));
  std::set<std::string> names;
  for (const Json& event : trace["traceEvents"].elements()) {
    if (event["ph"].string() != "X") continue;
    EXPECT_GE(event["dur"].real().value(), 0);
    for (const char* key : {"cat", "name"}) names.emplace(event[key].string().value());
  }
  for (const char* name : {"run", "read", "write", "paged_attention"})
    EXPECT_TRUE(names.contains(name)) << name;
  EXPECT_TRUE(
      exits_with(keel(on_model("run -p x --trace", {folder / "no/trace.json"})), 1, {"no/trace.json"}));
}

TEST_F(CliTest, BashCompletesCommandsAndOptions) {
  const std::string script = folder.write("completion", output_of({"completion", "bash"}));
  const auto completions = [&](const std::string& typed) {
    const std::string lines =
        R"(source "$0"; COMP_WORDS=(keel $2); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _keel "$1"; echo "${COMPREPLY[@]}")";
    return keel({"-c", lines, script, program_path(), typed}, {.program = "/bin/bash"}).out;
  };
  EXPECT_EQ(completions("cha"), "chat\n");
  EXPECT_EQ(completions("chat --single"), "--single-turn\n");
}

}  // namespace
}  // namespace keel::test
