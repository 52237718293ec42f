// Refusals and limits. tests/packaging compares what is rendered with jinja2.

#include <gtest/gtest.h>

#include "jinja/template.h"
#include "support/status_checks.h"

namespace keel::jinja {
namespace {

using test::fails_with;

std::string repeated(std::string_view piece, int times) {
  std::string text;
  for (int i = 0; i < times; ++i) text += piece;
  return text;
}

TEST(Jinja, NamesAConstructThatItLacks) {
  for (const auto& [source, name] : {std::pair<std::string, std::string_view>{"{% include 'x' %}", "include"},
                                     {"{% import 'x' as y %}", "import"},
                                     {"{% raw %}{{{% endraw %}", "raw"},
                                     {"{{ 'x' | wordwrap }}", "wordwrap"},
                                     {"{{ 1 is escaped }}", "escaped"},
                                     {"{{ 'x'.zfill(3) }}", "zfill"}}) {
    EXPECT_TRUE(fails_with(render("\n" + source, {}).status(), StatusCode::kUnsupported, {name, "line 2"}));
  }
}

TEST(Jinja, PassesOnTheTemplatesOwnRefusal) {
  EXPECT_TRUE(fails_with(render("{{ raise_exception('roles must alternate') }}", {}).status(),
                         StatusCode::kInvalidArgument, {"roles must alternate"}));
}

TEST(Jinja, RefusesBrokenTemplates) {
  for (const char* source :
       {"{{", "{% if x %}", "{% endfor %}", "{{ 'x }}", "{{ 1 + }}", "{{ 1 / 0 }}", "{{ 1 % 0 }}",
        "{{ a.b.c }}", "{{ 'a' + 1 }}", "{{ [1][::0] }}", "{# ", "{% break %}"})
    EXPECT_FALSE(render(source, {}).ok()) << source;
}

TEST(Jinja, ALongSumIsNotDeep) {
  EXPECT_EQ(test::must(render("{{ 1" + repeated("+1", 9999) + " }}", {})).view(), "10000");
}

TEST(Jinja, StopsAtItsLimits) {
  const std::string grow = "{% set n = namespace(v='x') %}{% for i in range(999) %}{% set n.v = ";
  const std::string wide = "{% set s = 'a' * 999 * 9999 %}";
  for (const std::string& source : std::initializer_list<std::string>{
           "{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
           "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "{{ 'x' * 99999999999 }}",
           wide + "{% for i in range(99999) %}{% set y = 1 | tojson(indent=s) %}{% endfor %}",
           "{{ range(99999999999) }}", grow + "n.v ~ n.v %}{% endfor %}", grow + "[n.v] %}{% endfor %}",
           grow + "[n.v, n.v] %}{% endfor %}", "{{ " + repeated("(", 9999) + " }}",
           "{{ a" + repeated("|list", 9999) + " }}", "{{ " + repeated("not ", 9999) + "1 }}",
           repeated("{% if 1 %}", 9999), std::string(2 << 20, 'x')}) {
    EXPECT_EQ(render(source, {}).status().code(), StatusCode::kOutOfRange) << source.substr(0, 90);
  }
}

}  // namespace
}  // namespace keel::jinja
