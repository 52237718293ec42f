// How the installed program finds plug-ins, and what it says about those that it cannot use.

#include "keel/base/version.h"
#include "support/cli_fixture.h"
#include "support/paths.h"

namespace keel::test {
namespace {

using Environment = decltype(Launch::environment);

std::string sample(std::string_view name = "sample") {
  return build_path("tests/integration/plugins/") + std::string(name) + ".so";
}

Launch with_plugins(const std::string& path, Environment more = {}) {
  more.emplace_back("KEEL_PLUGIN_PATH", path);
  return {.environment = std::move(more)};
}

/// Passes if `keel devices` still lists the CPU, and lists this driver once, as absent for this reason.
::testing::AssertionResult is_absent(const Launch& launch, std::string_view name,
                                     std::initializer_list<std::string_view> phrases) {
  const Outcome outcome = keel(words("devices -o json"), launch);
  if (outcome.status != 0) return exits_with(outcome, 0);
  bool has_cpu = false;
  int matches = 0;
  for (const Json& row : must(Json::parse(outcome.out, "the output")).elements()) {
    const bool available = row["available"].boolean().value();
    has_cpu = has_cpu || (available && row["name"].string() == "cpu");
    if (available || row["name"].string() != name) continue;
    const auto is_said = [&](std::string_view phrase) {
      return contains(*row["description"].string(), phrase);
    };
    matches += std::all_of(phrases.begin(), phrases.end(), is_said) ? 1 : 0;
  }
  return has_cpu && matches == 1 ? ::testing::AssertionSuccess()
                                 : ::testing::AssertionFailure() << outcome.out;
}

class Plugins : public CliTest {};

TEST_F(Plugins, AreFoundAsFilesAndInFoldersOnceEach) {
  const std::string copy = folder.write("plugins/first.so", contents_of(sample()));
  folder.write("plugins/README", "not a library");
  std::filesystem::create_symlink(copy, folder / "plugins/link.so");
  for (const std::string& path : {copy, folder / "plugins", ":" + copy + "::" + folder / "plugins/" + ":"}) {
    EXPECT_TRUE(is_absent(with_plugins(path), "sample", {"no device"})) << path;
    const std::string listing = keel({"devices"}, with_plugins(path)).out;
    for (const char* file : {"first.so", "link.so", "README"})
      EXPECT_FALSE(contains(listing, file)) << listing;
  }
}

TEST_F(Plugins, AreNeverTakenFromTheWorkingDirectory) {
  folder.write("here.so", contents_of(sample()));
  const std::filesystem::path previous = std::filesystem::current_path();
  std::filesystem::current_path(folder.path());
  const Environment traced = {{"SAMPLE_TRACE", folder / "trace"}};
  EXPECT_TRUE(exits_with(keel({"devices"}, with_plugins("::", traced)), 0));
  EXPECT_TRUE(is_absent(with_plugins(".", traced), ".", {"absolute"}));
  EXPECT_TRUE(is_absent(with_plugins("here.so", traced), "here.so", {"absolute"}));
  std::filesystem::current_path(previous);
  EXPECT_FALSE(files().contains("trace"));
}

TEST_F(Plugins, AreNotLoadedForABuiltInDevice) {
  const Launch traced = with_plugins(sample(), {{"SAMPLE_TRACE", folder / "trace"}});
  EXPECT_TRUE(exits_with(keel(on_model("run -p a -n 1 --device cpu"), traced), 0));
  EXPECT_TRUE(exits_with(keel(on_model("run -p a -n 1"), traced), 0));
  EXPECT_FALSE(files().contains("trace"));
  EXPECT_TRUE(exits_with(keel(on_model("run -p a -n 1 --device sample"), traced), 1,
                         {"sample", "unknown exception"}));
  EXPECT_TRUE(files().contains("trace"));
}

TEST_F(Plugins, AnotherVersionIsRefusedBeforeItIsLoaded) {
  EXPECT_TRUE(is_absent(with_plugins(sample("unresolved")), "unresolved.so", {"undefined symbol"}));
  EXPECT_TRUE(
      is_absent(with_plugins(sample("stale")), "stale.so", {"Keel 0.0.7", "Keel " KEEL_VERSION, "Rebuild"}));
  const Outcome outcome = keel(on_model("run -p a --device stale"), with_plugins(sample("stale")));
  EXPECT_TRUE(exits_with(outcome, 2, {"unknown device 'stale'", "blas", "0.0.7", "Rebuild"}));
}

TEST_F(Plugins, WhatIsNoPluginIsNamed) {
  EXPECT_TRUE(is_absent(with_plugins(folder / "gone.so"), "gone.so", {"No such file"}));
  EXPECT_TRUE(is_absent(with_plugins(model), "model.gguf", {"not a shared library"}));
  EXPECT_TRUE(is_absent(with_plugins(folder.write("empty.so", "")), "empty.so", {"not a shared library"}));
  EXPECT_TRUE(is_absent(with_plugins(sample("hidden")), "hidden.so", {"keel_driver"}));
  std::filesystem::create_symlink(build_path("lib/libkeel.so"), folder / "library.so");
  EXPECT_TRUE(is_absent(with_plugins(folder / "library.so"), "library.so", {"KEEL_PLUGIN"}));
  for (const std::size_t size : {100, 1000, 10'000}) {
    const std::string cut = folder.write("cut.so", contents_of(sample()).substr(0, size));
    EXPECT_TRUE(is_absent(with_plugins(cut), "cut.so", {"truncated"})) << size;
  }
}

TEST_F(Plugins, AnExceptionBecomesTheReason) {
  for (const auto& [place, name] :
       {std::pair{"constructor", "sample.so"}, {"name", "sample.so"}, {"list", "sample"}}) {
    EXPECT_TRUE(is_absent(with_plugins(sample(), {{"SAMPLE_THROWS", place}}), name, {"thrown in", place}));
  }
}

TEST_F(Plugins, ANameMustBeNewAndWellFormed) {
  const auto named = [](const char* name) { return with_plugins(sample(), {{"SAMPLE_NAME", name}}); };
  EXPECT_TRUE(is_absent(named("cpu"), "sample.so", {"repeats the driver 'cpu' of Keel itself"}));
  EXPECT_TRUE(is_absent(named("blas"), "blas.so", {"repeats the driver 'blas'", sample()}));
  for (const char* name : {"", "Loud", "a:b"})
    EXPECT_TRUE(is_absent(named(name), "sample.so", {"lower-case"}));
}

}  // namespace
}  // namespace keel::test
