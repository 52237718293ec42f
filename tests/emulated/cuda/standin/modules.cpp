// The driver's functions for kernels. An image must be one that nvcc has made. Its PTX tells the kernels'
// names, launch bounds and parameter sizes, and the host's build of the same source does the work.

#include <dlfcn.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "blocks.h"
#include "counters.h"
#include "machine.h"

using namespace keel::standin;
using keel::cuda::Parameters;

struct CUfunc_st {
  std::string name;
  Kernel kernel = nullptr;
  Kernel on_turing = nullptr;  ///< If it differs there.
  unsigned most_threads = 0;
  std::size_t parameter_bytes = 0;
  const Object* module = nullptr;
};

namespace {

struct Build {
  std::string image;
  std::list<CUfunc_st> functions;
};

struct Module : Object {
  std::list<CUfunc_st> functions;
};

std::string contents_of(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

std::list<Build> read_builds() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&read_builds), &self);
  void* library = dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  std::list<Build> builds;
  const std::filesystem::path folder =
      std::filesystem::canonical(self.dli_fname).parent_path() / KEEL_MODULES_FROM_HERE;
  for (std::filesystem::path path : std::filesystem::directory_iterator(folder)) {
    if (path.extension() != ".fatbin") continue;
    Build& build = builds.emplace_back(Build{contents_of(path)});
    const std::string ptx = contents_of(path.replace_extension(".ptx"));
    for (std::size_t at = 0; (at = ptx.find(".entry ", at)) != std::string::npos;) {
      at += std::strlen(".entry ");
      const auto number_after = [&](std::string_view mark) {
        return std::stoul(ptx.substr(ptx.find(mark, at) + mark.size(), 9));
      };
      const std::string name = ptx.substr(at, ptx.find('(', at) - at);
      build.functions.push_back({name, reinterpret_cast<Kernel>(dlsym(library, name.c_str())),
                                 reinterpret_cast<Kernel>(dlsym(library, (name + "_on_turing").c_str())),
                                 static_cast<unsigned>(number_after(".maxntid ")),
                                 number_after("_param_0[")});
    }
  }
  return builds;
}

/// A fat binary starts with a magic number, the size of its header and that of the rest.
std::string_view whole_image(const void* image) {
  struct Header {
    std::uint32_t magic;
    std::uint16_t version;
    std::uint16_t size;
    std::uint64_t rest;
  };
  require(reinterpret_cast<std::uintptr_t>(image) % alignof(Header) == 0, "the image is misaligned");
  const auto* header = static_cast<const Header*>(image);
  require(header->magic == 0xBA55ED50, "the image is no fat binary");
  return {static_cast<const char*>(image), header->size + header->rest};
}

void run_kernel(Card& card, const std::string& name, Kernel kernel, const Parameters& parameters,
                unsigned blocks, unsigned threads) {
  for (const CUdeviceptr buffer : parameters.buffers) {
    if (buffer != 0) card_bytes(card, buffer, 1);
  }
  position.address_tag = machine().tag_of(&card);
  if (is_counting) count_launch(name, parameters, blocks);
  require(run_grid(kernel, parameters, blocks, threads),
          "some lanes of a warp wait for others that never come");
}

}  // namespace

CUresult cuModuleLoadData(CUmodule* handle, const void* image) {
  return in_context(__func__, [&](Card& card) {
    static const std::list<Build>& builds = *new std::list(read_builds());
    if (machine().settings.capability < 75) return CUDA_ERROR_NO_BINARY_FOR_GPU;
    for (const Build& build : builds) {
      if (build.image != whole_image(image)) continue;
      const auto module = std::make_shared<Module>();
      module->functions = build.functions;
      for (CUfunc_st& function : module->functions) {
        function.module = module.get();
        if (machine().settings.capability < 80 && function.on_turing != nullptr)
          function.kernel = function.on_turing;
      }
      *handle = machine().adopt<CUmodule>(module, card);
      return CUDA_SUCCESS;
    }
    throw Misuse("the image is none that nvcc has made");
  });
}

CUresult cuModuleUnload(CUmodule module) { return destroy_in_context<Module>(__func__, module); }

CUresult cuModuleGetFunction(CUfunction* found, CUmodule module, const char* name) {
  return in_context(__func__, [&](Card& /*card*/) {
    for (CUfunc_st& function : machine().find_own<Module>(module).functions) {
      if (function.name != name) continue;
      require(function.kernel != nullptr, "the kernel was not built for the host");
      *found = &function;
      return CUDA_SUCCESS;
    }
    return CUDA_ERROR_NOT_FOUND;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** arguments, void** extra) {
  return in_context(__func__, [&](Card& card) {
    require(function->module->card == &card, "the kernel belongs to another context");
    require(blocks > 0 && blocks <= INT32_MAX, "the grid is empty or too large");
    require(threads > 0 && threads <= kMostThreads && threads <= function->most_threads,
            "the block is empty or too large");
    require(grid_y * grid_z * block_y * block_z == 1 && threads % keel::cuda::kWarp == 0 &&
                shared_bytes == 0 && extra == nullptr,
            "the stand-in lacks this form of launch");
    require(function->parameter_bytes == sizeof(Parameters),
            "nvcc and the host disagree on the parameter's size");
    auto& own = machine().find_own<Stream>(stream);
    const std::string& broken = machine().settings.broken_kernel;
    if (!broken.empty() && function->name.find(broken) != std::string::npos) return CUDA_SUCCESS;
    own.add({[&card, blocks, threads, name = function->name, kernel = function->kernel,
              parameters = *static_cast<Parameters*>(*arguments)] {
      run_kernel(card, name, kernel, parameters, blocks, threads);
    }});
    return CUDA_SUCCESS;
  });
}
