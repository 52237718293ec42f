// ggml's test-backend-ops has no option for RPC. Loaded into it through GGML_BACKEND_PATH, this adds the
// worker at KEEL_GGML_WORKER as the device RPC0.

#include <dlfcn.h>

#include <cstdlib>

extern "C" void* ggml_backend_init() {
  auto* add_server =
      reinterpret_cast<void* (*)(const char*)>(dlsym(RTLD_DEFAULT, "ggml_backend_rpc_add_server"));
  const char* worker = std::getenv("KEEL_GGML_WORKER");
  return add_server != nullptr && worker != nullptr ? add_server(worker) : nullptr;
}
