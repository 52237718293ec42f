keel_add_tests(vocabulary LIBRARIES keel_models)
target_compile_definitions(keel_vocabulary_tests PRIVATE
  KEEL_VOCABULARY_VECTORS="${PROJECT_SOURCE_DIR}/../shared/data/vocab")
