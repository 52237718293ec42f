#include <gtest/gtest.h>

#include <map>

#include "base/strings.h"
#include "hub/gguf_choice.h"
#include "hub/names.h"
#include "hub/settings.h"
#include "keel/base/log.h"
#include "support/status_checks.h"
#include "support/temp_dir.h"

namespace keel::hub {
namespace {

using test::fails_with;
using test::must;

TEST(ModelName, HasARepositoryAndPerhapsAQuant) {
  const ModelName name = must(parse_model_name("acme/Tiny-1.5B_v2:Q4_K_M\r\n"));
  EXPECT_EQ(name.repository, "acme/Tiny-1.5B_v2");
  EXPECT_EQ(name.quant, "Q4_K_M");
  EXPECT_EQ(must(parse_model_name("acme/tiny:latest")).quant, "");
  EXPECT_EQ(must(parse_model_name("gpt2")).repository, "gpt2");
  for (const char* bad : {"", "/", "a/", "/a", "a/b/c", "../a", "./a", "a/b:", "a--b/c", "a/b c", "a/b?x",
                          "a/b@", "a/b@../x", "https://huggingface.co/a/b"}) {
    EXPECT_TRUE(fails_with(parse_model_name(bad), StatusCode::kInvalidArgument, {"OWNER/NAME"})) << bad;
  }
}

std::string choice(const std::set<std::string>& files, std::string_view quant = "") {
  return join(must(choose_gguf(files, quant)), " ");
}

TEST(GgufChoice, DefaultsAsLlamaCppDoes) {
  EXPECT_EQ(choice({"m-F16.gguf", "m-Q4_0.gguf", "m.q4_k_m.gguf"}), "m.q4_k_m.gguf");
  EXPECT_EQ(choice({"m-F16.gguf", "m-Q4_0_4_8.gguf", "m_q4_0.gguf"}), "m_q4_0.gguf");
  EXPECT_EQ(choice({"imatrix.gguf", "mmproj-Q4_K_M.gguf", "z.gguf"}), "z.gguf");
  EXPECT_EQ(choice({"a.gguf", "m-Q4_K_M-imatrix.gguf"}), "m-Q4_K_M-imatrix.gguf");
  EXPECT_EQ(choice({"m_IQ1_S.gguf", "m_bf16.gguf", "m_imatrix_Q5_K_M.gguf"}), "m_imatrix_Q5_K_M.gguf");
}

TEST(GgufChoice, PrefersAGoodTypeAndThePlainFile) {
  EXPECT_EQ(choice({"m-BF16.gguf", "m-IQ1_S.gguf", "m-Q4_0.gguf", "m-Q8_0.gguf"}), "m-Q8_0.gguf");
  EXPECT_EQ(choice({"m-BF16.gguf", "m-IQ1_S.gguf", "m-Q5_K_M.gguf", "m-Q6_K.gguf"}), "m-Q5_K_M.gguf");
  EXPECT_EQ(choice({"m-IQ1_S.gguf", "m-f16.gguf"}), "m-f16.gguf");
  const std::set<std::string> variants = {"UD-Q4_K_M/m-UD-Q4_K_M.gguf", "m-Q4_K_M.gguf"};
  EXPECT_EQ(choice(variants, "Q4_K_M"), "m-Q4_K_M.gguf");
  EXPECT_EQ(choice(variants, "UD-Q4_K_M"), "UD-Q4_K_M/m-UD-Q4_K_M.gguf");
}

TEST(GgufChoice, NeverTakesADraftUnlessItIsNamed) {
  for (const char* draft : {"mtp-m-Q8_0.gguf", "MTP/m-Q8_0-MTP.gguf", "eagle3-m-Q8_0.gguf",
                            "m-DFlash-Q8_0.gguf", "DSpark-m-Q8_0.gguf"}) {
    EXPECT_EQ(choice({draft, "model-MTP-Q6_K.gguf"}), "model-MTP-Q6_K.gguf");
    EXPECT_TRUE(fails_with(choose_gguf({draft, "m-Q6_K.gguf"}, "Q8_0"), StatusCode::kNotFound)) << draft;
    EXPECT_EQ(choice({draft, "m-Q6_K.gguf"}, draft), draft);
  }
}

TEST(GgufChoice, MatchesWholeWords) {
  const std::set<std::string> files = {"m-BF16.gguf",   "m-F16-Q8_0.gguf",   "m-f16.gguf",
                                       "m-Q2_K_L.gguf", "m-UD-Q4_K_XL.gguf", "mmproj-F32.gguf"};
  EXPECT_EQ(choice(files, "F16"), "m-f16.gguf");
  EXPECT_EQ(choice(files, "ud-q4_k_xl"), "m-UD-Q4_K_XL.gguf");
  EXPECT_EQ(choice(files, "m-Q2_K_L.gguf"), "m-Q2_K_L.gguf");
  EXPECT_TRUE(fails_with(choose_gguf(files, "Q2_K"), StatusCode::kNotFound,
                         {"no Q2_K.", "BF16, Q2_K_L, Q4_K_XL, Q8_0, f16"}));
  EXPECT_TRUE(fails_with(choose_gguf(files, "F32"), StatusCode::kNotFound));
}

TEST(GgufChoice, NeedsEveryShard) {
  EXPECT_EQ(choice({"m-00001-of-00002.gguf", "m-00002-of-00002.gguf", "n-00001-of-00002.gguf"}),
            "m-00001-of-00002.gguf m-00002-of-00002.gguf");
  EXPECT_TRUE(fails_with(choose_gguf({"m-00002-of-00002.gguf"}, ""), StatusCode::kNotFound,
                         {"m-00001-of-00002.gguf is missing"}));
  EXPECT_EQ(choice({"m-00000-of-00000.gguf"}), "m-00000-of-00000.gguf");
}

class HubSettings : public ::testing::Test {
 protected:
  HubSettings() {
    set_log_sink([this](LogLevel, std::string_view message) { log += message; });
  }
  ~HubSettings() override { set_log_sink({}); }

  /// The settings once this variable is set too.
  Settings with(const std::string& name, const std::string& value) {
    variables[name] = value;
    return read_settings([this](const char* wanted) {
      const auto found = variables.find(wanted);
      return found == variables.end() ? nullptr : found->second.c_str();
    });
  }

  test::TempDir dir;
  std::map<std::string, std::string> variables;
  std::string log;
};

TEST_F(HubSettings, FindTheCache) {
  EXPECT_EQ(with("HF_HOME", "").cache, "");
  EXPECT_EQ(with("HOME", dir.path()).cache, dir / ".cache/huggingface/hub");
  EXPECT_EQ(with("XDG_CACHE_HOME", dir / "x").cache, dir / "x/huggingface/hub");
  EXPECT_EQ(with("HF_HOME", "~/h").cache, dir / "h/hub");
  EXPECT_EQ(with("HUGGINGFACE_HUB_CACHE", "$HOME/old").cache, dir / "old");
  EXPECT_EQ(with("HF_HUB_CACHE", "${HOME}/$UNSET/${HOME/$").cache, dir / "$UNSET/${HOME/$");
}

TEST_F(HubSettings, FindTheToken) {
  EXPECT_EQ(with("HF_HOME", dir.path()).token, "");
  dir.write("token", "\xEF\xBB\xBFhf_file\r\n");
  EXPECT_EQ(with("HF_TOKEN", "").token, "hf_file");
  EXPECT_EQ(with("HF_TOKEN_PATH", dir.write("other", "hf_other\n")).token, "hf_other");
  EXPECT_EQ(with("HUGGING_FACE_HUB_TOKEN", "hf_old").token, "hf_old");
  EXPECT_EQ(with("HF_TOKEN", " hf_new ").token, "hf_new");
  EXPECT_EQ(with("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1").token, "");
  EXPECT_EQ(log, "");
}

TEST_F(HubSettings, IgnoreATokenThatIsNotOneWordWithoutShowingIt) {
  EXPECT_EQ(with("HF_TOKEN", "hf_secret\r\nX-Other: 1").token, "");
  EXPECT_NE(log.find("HF_TOKEN"), std::string::npos);
  EXPECT_EQ(log.find("secret"), std::string::npos);
}

TEST_F(HubSettings, ReadTheRest) {
  EXPECT_EQ(with("HF_ENDPOINT", "http://127.0.0.1:1/mirror//").endpoint, "http://127.0.0.1:1/mirror");
  EXPECT_TRUE(with("TRANSFORMERS_OFFLINE", "Yes").offline);
  EXPECT_FALSE(with("HF_HUB_OFFLINE", "0").offline);
  EXPECT_EQ(with("SSL_CERT_FILE", "a.pem").ca_file, "a.pem");
  EXPECT_EQ(with("REQUESTS_CA_BUNDLE", "b.pem").ca_file, "b.pem");
  EXPECT_EQ(with("HF_HUB_ETAG_TIMEOUT", "1500000000").metadata_timeout.count(), 1.5e9);
  EXPECT_EQ(with("HF_HUB_DOWNLOAD_TIMEOUT", "soon").download_timeout.count(), 10);
  EXPECT_NE(log.find("HF_HUB_DOWNLOAD_TIMEOUT"), std::string::npos);
}

}  // namespace
}  // namespace keel::hub
