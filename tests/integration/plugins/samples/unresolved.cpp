// A plug-in that needs a function which this Keel lacks, and that says it was built for STAMPED_VERSION.

#include "keel/backends/plugin.h"

#ifdef STAMPED_VERSION
#undef KEEL_VERSION
#define KEEL_VERSION STAMPED_VERSION
#endif

struct Lost final : keel::backend::Driver {
  std::string_view name() const override;
  keel::Result<std::vector<keel::DeviceInfo>> list() const override;
  keel::Result<std::unique_ptr<keel::backend::Device>> open(const keel::DeviceSpec& spec) const override;
};

KEEL_PLUGIN(Lost);
