keel_add_tests(models LIBRARIES keel_models keel_model_generator)
target_compile_definitions(keel_models_tests PRIVATE
  KEEL_VOCABULARY_VECTORS="${PROJECT_SOURCE_DIR}/../shared/data/vocab")
