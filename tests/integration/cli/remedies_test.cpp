// The program adds its flags to the failures and the log lines of the library.

#include "support/cli_fixture.h"

namespace keel::test {
namespace {

using Remedies = CliTest;

TEST_F(Remedies, APathWithoutAModelSuggestsADownload) {
  folder.write("entry/snapshots/commit/config.json", "{}");
  const std::string pointer = folder.write("pointer.gguf", "version https://git-lfs.github.com/spec/v1\n");
  for (const std::string& path : {folder / "absent.gguf", folder / "entry", pointer}) {
    EXPECT_TRUE(
        exits_with(keel({"inspect", "-m", path}), 1, {", or download a model with -hf OWNER/NAME.\n"}));
  }
}

TEST_F(Remedies, AMissingTemplateNamesItsFlag) {
  EXPECT_TRUE(exits_with(keel(on_model("chat -p a --device cpu")), 1,
                         {"or give a template (--chat-template-file).\n"}));
}

TEST_F(Remedies, APlacementThatFailsNamesItsFlags) {
  EXPECT_TRUE(exits_with(keel(on_model("plan --device cpu,cpu -ts 1,1,1")), 1,
                         {"(-ts/--tensor-split, --device).\n"}));
  EXPECT_TRUE(exits_with(keel(on_model("plan --device cpu -ot ffn=reference")), 1,
                         {"reference:0", "(-ot/--override-tensor, --device).\n"}));
}

TEST_F(Remedies, OptionsWithoutEffectAreNamedByTheirFlags) {
  for (const auto& [flags, note] :
       {std::pair{"--device cpu -ngl 1", "note: ignoring -ngl/--n-gpu-layers: "},
        {"--device cpu -ts 1,1", "note: ignoring -ts/--tensor-split: "},
        {"--device cpu,cpu -sm tensor -ot ffn=cpu", "note: ignoring -cmoe, -ncmoe and -ot: "}}) {
    EXPECT_TRUE(exits_with(keel(on_model(std::string("plan ") + flags)), 0, {note}));
  }
}

}  // namespace
}  // namespace keel::test
