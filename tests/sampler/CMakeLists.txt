# Built from the sampler's own sources, so that it needs no backend.
add_library(keel_sampler_alone OBJECT
  ${PROJECT_SOURCE_DIR}/src/engine/sampler.cpp ${PROJECT_SOURCE_DIR}/src/engine/sampler_candidates.cpp)
target_link_libraries(keel_sampler_alone PUBLIC keel_base)
keel_add_tests(sampler LIBRARIES keel_sampler_alone)
