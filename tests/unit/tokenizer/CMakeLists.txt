keel_add_tests(tokenizer LIBRARIES keel_tokenizer rapidcheck LABELS parses concurrent)
