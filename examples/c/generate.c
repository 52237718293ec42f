// Usage: generate MODEL PROMPT
// Continues a text with the likeliest tokens.

#include <keel/keel.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(keel_status status) {
  if (status == KEEL_OK) return;
  fprintf(stderr, "error: %s\n", keel_last_error());
  exit(1);
}

static void print(void* user, const keel_generated* generated) {
  fwrite(generated->text, 1, generated->text_bytes, user);
}

int main(int count, char** arguments) {
  if (count != 3) {
    fputs("usage: generate MODEL PROMPT\n", stderr);
    return 2;
  }
  keel_model* model = NULL;
  check(keel_model_open(arguments[1], NULL, &model));

  keel_token prompt[1024];
  keel_sampling sampling = {.size = sizeof sampling};
  keel_request request = {.size = sizeof request, .prompt = prompt, .max_tokens = 16, .sampling = &sampling};
  check(keel_tokenize(model, arguments[2], strlen(arguments[2]), KEEL_ADD_SPECIAL, prompt, 1024,
                      &request.prompt_count));
  check(keel_model_get_sampling(model, &sampling));
  sampling.temperature = 0;

  keel_generator* generator = NULL;
  check(keel_generator_create(model, NULL, &generator));
  check(keel_generator_add(generator, &request, NULL));
  for (size_t pending = 1; pending > 0;) check(keel_generator_step(generator, print, stdout, NULL, &pending));

  check(keel_generator_free(generator));
  check(keel_model_free(model));
  return 0;
}
