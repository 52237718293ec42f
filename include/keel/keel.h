#ifndef KEEL_KEEL_H
#define KEEL_KEEL_H

/// Keel's C interface. A program built against it runs with every later library of the same major version.
///
/// - Every call returns a status, and `keel_last_error` then says what went wrong. A failed call that makes a
///   handle sets it to null. No exception leaves a call, and a null handle is KEEL_INVALID_ARGUMENT, also
///   when it is freed.
/// - Every call has finished when it returns.
/// - Devices and models may be used by any number of threads at once, and so may an array while nobody writes
///   it. A context, a sampler or a generator is for one thread at a time.
/// - Handles may be freed in any order: each keeps alive what it needs.
/// - A struct that the caller provides starts with `size`, which must be its sizeof. Later versions only add
///   fields, for which 0 means what it does without them. Options may be null, for the defaults. The structs
///   without a size never change.
/// - Text is UTF-8.

// NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C.
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// Values are append-only.
typedef int32_t keel_status;
enum {
  KEEL_OK = 0,
  KEEL_INVALID_ARGUMENT = 1,
  KEEL_OUT_OF_RANGE = 2,  ///< Also a buffer that is too small.
  KEEL_NOT_FOUND = 3,
  KEEL_BAD_DATA = 4,
  KEEL_UNSUPPORTED = 5,
  KEEL_OUT_OF_MEMORY = 6,
  KEEL_IO_ERROR = 7,
  KEEL_CANCELLED = 8,
  KEEL_INTERNAL = 9,
  KEEL_UNAVAILABLE = 10,  ///< A device cannot be reached, or is lost.
  KEEL_PERMISSION_DENIED = 11
};

/// The message of this thread's last failure, valid until its next one. Never null.
const char* keel_last_error(void);
/// "MAJOR.MINOR.PATCH"
const char* keel_version(void);

enum { KEEL_LOG_DEBUG = 0, KEEL_LOG_INFO = 1, KEEL_LOG_WARNING = 2 };
/// Called for one message at a time, from any thread.
typedef void (*keel_log_callback)(void* user, int32_t level, const char* message);
/// For the whole process. Null restores the default, which prints warnings to standard error.
keel_status keel_set_log_callback(keel_log_callback callback, void* user);

/// Called on the caller's thread during a long step: between the pieces of a download, the weights of a load
/// and the passes of a prompt. `total` is 0 if unknown. Returning false ends the call with KEEL_CANCELLED.
typedef struct keel_progress {
  bool (*report)(void* user, const char* task, uint64_t done, uint64_t total);
  void* user;
} keel_progress;

// Devices

typedef struct keel_device keel_device;

typedef struct keel_device_info {
  size_t size;
  const char* name;  ///< Opens the device.
  const char* description;
  uint64_t memory_total;
  uint64_t memory_free;
} keel_device_info;

/// Calls `visit` for each device of this machine. Its argument is valid during that call.
keel_status keel_list_devices(void (*visit)(void* user, const keel_device_info* info), void* user);
/// `name` is such as "cpu", "cpu:threads=4" or "opencl:0:memory=512M".
keel_status keel_device_open(const char* name, keel_device** device);
/// The strings live as long as the handle.
keel_status keel_device_get_info(const keel_device* device, keel_device_info* info);
keel_status keel_device_free(keel_device* device);

// Arrays

typedef struct keel_array keel_array;

/// A type is one of GGUF's ids. Those of its block types work too.
enum { KEEL_F32 = 0, KEEL_F16 = 1, KEEL_I32 = 26, KEEL_BF16 = 30 };

typedef struct keel_array_info {
  size_t size;
  int32_t type;
  int32_t rank;
  const int64_t* shape;  ///< Outermost axis first. It lives as long as the handle.
  size_t bytes;
} keel_array_info;

/// Full of zeros. The rank is from 1 to 4.
keel_status keel_array_create(const keel_device* device, int32_t type, const int64_t* shape, int32_t rank,
                              keel_array** array);
keel_status keel_array_get_info(const keel_array* array, keel_array_info* info);
/// For these two, `bytes` must be the array's.
keel_status keel_array_write(keel_array* array, const void* data, size_t bytes);
keel_status keel_array_read(const keel_array* array, void* data, size_t bytes);
/// A new array on any device.
keel_status keel_array_copy(const keel_array* array, const keel_device* device, keel_array** copy);
keel_status keel_array_free(keel_array* array);

// Models

typedef struct keel_model keel_model;
typedef int32_t keel_token;

enum { KEEL_SPLIT_LAYER = 0, KEEL_SPLIT_NONE = 1, KEEL_SPLIT_TENSOR = 2 };

/// Zeros give the defaults.
typedef struct keel_model_options {
  size_t size;
  const char* devices;  ///< With commas between them. The default is the accelerators, and then the CPU.
  const char* workers;  ///< HOST:PORT of each, with commas. Their devices are rpc:0, rpc:1 and so on.
  const char* secret;   ///< Shared with the workers. The default is the variable KEEL_TOKEN.
  const float* shares;  ///< Of the model, for each device.
  size_t share_count;
  int32_t split;
  int32_t threads;
  bool deterministic;      ///< Refuses a device whose logits depend on the size of a pass.
  keel_progress progress;  ///< Of a download.
} keel_model_options;

typedef struct keel_model_info {
  size_t size;
  const char* architecture;  ///< The pointers live as long as the handle.
  const char* file_type;
  uint64_t parameter_count;
  int32_t vocab_size;
  int32_t context_length;        ///< That it was trained for.
  const keel_token* end_tokens;  ///< Those that end generation.
  size_t end_token_count;
} keel_model_info;

/// A GGUF file or a Hugging Face folder. The weights are loaded by the first context or generator.
keel_status keel_model_open(const char* path, const keel_model_options* options, keel_model** model);
/// The same for "OWNER/NAME[:QUANT]" on the hub, which is downloaded once.
keel_status keel_model_fetch(const char* name, const keel_model_options* options, keel_model** model);
keel_status keel_model_get_info(const keel_model* model, keel_model_info* info);
keel_status keel_model_free(keel_model* model);

// Tokenizers. These set `*count` to the size of the result, and fail with KEEL_OUT_OF_RANGE if that is above
// `capacity`. With a null buffer they only count.

enum {
  KEEL_ADD_SPECIAL = 1,   ///< Adds BOS and EOS if the model asks for them.
  KEEL_PARSE_SPECIAL = 2  ///< Text such as "<|im_end|>" is its control token, and the other way round.
};

typedef struct keel_message {
  size_t size;
  const char* role;
  const char* content;
} keel_message;

typedef struct keel_chat_options {
  size_t size;
  const char* template_source;  ///< Jinja, in place of the model's own.
  const char* variables;        ///< A JSON object with more for the template.
} keel_chat_options;

keel_status keel_tokenize(const keel_model* model, const char* text, size_t bytes, uint32_t flags,
                          keel_token* tokens, size_t capacity, size_t* count);
/// Through the model's chat template, up to the start of the assistant's turn. Markers in the messages stay
/// text.
keel_status keel_tokenize_chat(const keel_model* model, const keel_message* messages, size_t message_count,
                               const keel_chat_options* options, keel_token* tokens, size_t capacity,
                               size_t* count);
/// The count includes a final zero byte.
keel_status keel_detokenize(const keel_model* model, const keel_token* tokens, size_t token_count,
                            uint32_t flags, char* text, size_t capacity, size_t* count);

// Batched decoding

/// The KV cache of some independent sequences.
typedef struct keel_context keel_context;

/// Zeros give the defaults.
typedef struct keel_context_options {
  size_t size;
  int32_t length;          ///< Of each sequence. The default is the model's, shrunk to fit.
  int32_t sequences;       ///< 1
  int32_t pass_tokens;     ///< 512
  bool quantize_cache;     ///< To Q8_0, from F16.
  keel_progress progress;  ///< Of the load.
} keel_context_options;

typedef struct keel_batch_item {
  keel_token token;
  int32_t sequence;
  bool wants_logits;
} keel_batch_item;

/// The logits after item number `item`, valid during the call, which must not use the context. Returning
/// false cancels.
typedef bool (*keel_logits_callback)(void* user, size_t item, const float* logits, size_t count);

keel_status keel_context_create(const keel_model* model, const keel_context_options* options,
                                keel_context** context);
/// Appends each token to its sequence. After a failure every sequence is as it was. `on_logits` and
/// `progress` may be null.
keel_status keel_context_decode(keel_context* context, const keel_batch_item* batch, size_t count,
                                keel_logits_callback on_logits, void* user, const keel_progress* progress);
/// How many tokens a sequence has, and how many it can have. Either pointer may be null.
keel_status keel_context_get_size(const keel_context* context, int32_t sequence, int32_t* size,
                                  int32_t* length);
keel_status keel_context_truncate(keel_context* context, int32_t sequence, int32_t size);
keel_status keel_context_free(keel_context* context);

// Sampling

typedef struct keel_sampler keel_sampler;

/// Start from `keel_model_get_sampling`. The fields are those of the command line.
typedef struct keel_sampling {
  size_t size;
  int64_t seed;  ///< Negative: at random.
  float temperature;
  int32_t top_k;
  float top_p;
  float min_p;
  int32_t repeat_last_n;
  float repeat_penalty;
  float frequency_penalty;
  float presence_penalty;
} keel_sampling;

/// What the model recommends, or else Keel's defaults.
keel_status keel_model_get_sampling(const keel_model* model, keel_sampling* sampling);
keel_status keel_sampler_create(const keel_sampling* sampling, keel_sampler** sampler);
/// Draws a token, which the penalties then see.
keel_status keel_sampler_sample(keel_sampler* sampler, const float* logits, size_t count, keel_token* token);
keel_status keel_sampler_free(keel_sampler* sampler);

// Generating: prompts in, text out, in one running batch

typedef struct keel_generator keel_generator;

typedef struct keel_request {
  size_t size;
  const keel_token* prompt;
  size_t prompt_count;
  int32_t max_tokens;             ///< Negative: no limit.
  bool show_special;              ///< Whether control tokens appear in the text.
  const keel_sampling* sampling;  ///< Null: the model's.
  const char* const* stop;        ///< The text ends before the first of these.
  size_t stop_count;
  const char* json_schema;  ///< If not null, a text that ends with KEEL_END_TOKEN is a value of this schema.
} keel_request;

enum {
  KEEL_NOT_FINISHED = 0,
  KEEL_END_TOKEN = 1,
  KEEL_STOP_TEXT = 2,
  KEEL_MAX_TOKENS = 3,
  KEEL_CONTEXT_FULL = 4,
  KEEL_FAILED = 5  ///< The other requests go on.
};

/// What a step has added to one request.
typedef struct keel_generated {
  size_t size;
  uint64_t request;
  keel_token token;  ///< -1 if it has ended without one.
  int32_t finish;
  const char* text;  ///< Whole characters, and then a zero byte.
  size_t text_bytes;
  const char* reasoning;  ///< Likewise. In place of text, while gpt-oss writes outside its final channel.
  size_t reasoning_bytes;
  keel_status status;  ///< Why it has failed.
  const char* message;
} keel_generated;

/// As many requests run at once as the options have sequences, and the others wait.
keel_status keel_generator_create(const keel_model* model, const keel_context_options* options,
                                  keel_generator** generator);
/// `number` may be null.
keel_status keel_generator_add(keel_generator* generator, const keel_request* request, uint64_t* number);
keel_status keel_generator_cancel(keel_generator* generator, uint64_t number);
/// Advances every request, calls `take` for each that has news, and counts those that have not ended. `take`
/// may add and cancel requests; its argument is valid during the call. After a failure the requests are where
/// they were.
keel_status keel_generator_step(keel_generator* generator,
                                void (*take)(void* user, const keel_generated* generated), void* user,
                                const keel_progress* progress, size_t* pending);
keel_status keel_generator_free(keel_generator* generator);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*, readability-identifier-naming)

#endif
