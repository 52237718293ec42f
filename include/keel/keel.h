#ifndef KEEL_KEEL_H
#define KEEL_KEEL_H

/// Keel's C interface. A program built against it runs with every later library of the same major version.
///
/// - Every call returns a status. After a failure, `keel_last_error` says what went wrong, and a handle that
///   the call would have created is set to null. No exception leaves a call. Passing a null handle fails with
///   KEEL_INVALID_ARGUMENT, even in the functions that free one.
/// - Every call is synchronous: its work has finished when it returns.
/// - Any number of threads may use a device or a model at once, and also an array while no thread writes to
///   it. Only one thread at a time may use a context, a sampler or a generator.
/// - Handles may be freed in any order, because each keeps alive what it needs.
/// - In a struct that starts with `size`, the caller must set that field to the struct's sizeof. Later
///   versions only append fields, and a 0 in a new field keeps the earlier behaviour. Structs without a
///   `size` never change.
/// - A pointer to options may be null, which gives the defaults.
/// - Text is UTF-8.

// NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C.
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// The outcome of a call. Later versions may add values, but never change existing ones.
typedef int32_t keel_status;
enum {
  KEEL_OK = 0,
  KEEL_INVALID_ARGUMENT = 1,
  KEEL_OUT_OF_RANGE = 2,  ///< A size or an index is beyond a limit, or a buffer is too small.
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

/// Returns the message of this thread's last failure, which is valid until its next failure. Never null.
const char* keel_last_error(void);
/// Returns the library's version, as "MAJOR.MINOR.PATCH".
const char* keel_version(void);

enum { KEEL_LOG_DEBUG = 0, KEEL_LOG_INFO = 1, KEEL_LOG_WARNING = 2 };
/// Receives the library's log messages, one at a time, from any thread.
typedef void (*keel_log_callback)(void* user, int32_t level, const char* message);
/// Sets the log callback of the whole process. Null restores the default, which prints warnings to standard
/// error.
keel_status keel_set_log_callback(keel_log_callback callback, void* user);

/// Follows a long call. Keel calls `report` on the caller's thread: between the pieces of a download, between
/// the weights that it loads, and between the micro-batches of a prefill. `total` is 0 if it is unknown.
/// Returning false ends the call with KEEL_CANCELLED.
typedef struct keel_progress {
  bool (*report)(void* user, const char* task, uint64_t done, uint64_t total);
  void* user;
} keel_progress;

// Devices

typedef struct keel_device keel_device;

typedef struct keel_device_info {
  size_t size;
  const char* name;  ///< The name to pass to `keel_device_open`.
  const char* description;
  uint64_t memory_total;
  uint64_t memory_free;
} keel_device_info;

/// Calls `visit` for each device of this machine. `info` is valid only during that call.
keel_status keel_list_devices(void (*visit)(void* user, const keel_device_info* info), void* user);
/// Opens a device by a name such as "cpu", "cpu:threads=4" or "opencl:0:memory=512M".
keel_status keel_device_open(const char* name, keel_device** device);
/// Describes the device. The strings in `info` are valid as long as the device's handle.
keel_status keel_device_get_info(const keel_device* device, keel_device_info* info);
keel_status keel_device_free(keel_device* device);

// Arrays

typedef struct keel_array keel_array;

/// An array's type is one of GGUF's type ids. The ids of the quantized types that Keel supports work too.
enum { KEEL_F32 = 0, KEEL_F16 = 1, KEEL_I32 = 26, KEEL_BF16 = 30 };

typedef struct keel_array_info {
  size_t size;
  int32_t type;
  int32_t rank;
  const int64_t* shape;  ///< Outermost axis first. Valid as long as the array's handle.
  size_t bytes;
} keel_array_info;

/// Creates an array of zeros. The rank must be from 1 to 4.
keel_status keel_array_create(const keel_device* device, int32_t type, const int64_t* shape, int32_t rank,
                              keel_array** array);
keel_status keel_array_get_info(const keel_array* array, keel_array_info* info);
/// These two calls transfer the whole array, so `bytes` must equal the array's size in bytes.
keel_status keel_array_write(keel_array* array, const void* data, size_t bytes);
keel_status keel_array_read(const keel_array* array, void* data, size_t bytes);
/// Copies the array into a new one, which may be on any device.
keel_status keel_array_copy(const keel_array* array, const keel_device* device, keel_array** copy);
keel_status keel_array_free(keel_array* array);

// Models

typedef struct keel_model keel_model;
typedef int32_t keel_token;

enum { KEEL_SPLIT_LAYER = 0, KEEL_SPLIT_NONE = 1, KEEL_SPLIT_TENSOR = 2 };

typedef struct keel_adapter {
  const char* path;  ///< A LoRA adapter, as a GGUF file or a PEFT folder.
  float scale;       ///< It applies unless a request has `adapter_scales`.
} keel_adapter;

/// A field that is zero takes its default.
typedef struct keel_model_options {
  size_t size;
  /// Device names, separated by commas. The default is the accelerators, and then the CPU.
  const char* devices;
  /// The HOST:PORT of each worker, separated by commas. Their devices are named rpc:0, rpc:1 and so on.
  const char* workers;
  /// The secret that is shared with the workers. The default is the environment variable KEEL_TOKEN.
  const char* secret;
  const float* shares;  ///< Each device's share of the model, in any unit.
  size_t share_count;
  int32_t split;
  int32_t threads;
  bool deterministic;      ///< Refuses a device whose logits depend on the micro-batch size.
  keel_progress progress;  ///< Follows the download in `keel_model_fetch`.
  const keel_adapter* adapters;
  size_t adapter_count;
} keel_model_options;

enum { KEEL_TASK_GENERATE = 0, KEEL_TASK_EMBED = 1, KEEL_TASK_RERANK = 2 };

typedef struct keel_model_info {
  size_t size;
  const char* architecture;  ///< This struct's pointers are valid as long as the model's handle.
  const char* file_type;
  uint64_t parameter_count;
  int32_t vocab_size;
  int32_t context_length;        ///< The context length that the model was trained for.
  const keel_token* end_tokens;  ///< The tokens that end generation.
  size_t end_token_count;
  int32_t task;  ///< KEEL_TASK_GENERATE, KEEL_TASK_EMBED or KEEL_TASK_RERANK.
} keel_model_info;

/// Opens a GGUF file or a Hugging Face folder. The model's first context or generator loads the weights.
keel_status keel_model_open(const char* path, const keel_model_options* options, keel_model** model);
/// Opens the model "OWNER/NAME[:QUANT]" of the Hugging Face hub, and downloads it unless it is cached.
keel_status keel_model_fetch(const char* name, const keel_model_options* options, keel_model** model);
keel_status keel_model_get_info(const keel_model* model, keel_model_info* info);
keel_status keel_model_free(keel_model* model);

// Tokenizers. These calls set `*count` to the size of the result, and fail with KEEL_OUT_OF_RANGE if that is
// above `capacity`. With a null buffer, they only set `*count`.

enum {
  KEEL_ADD_SPECIAL = 1,  ///< Adds BOS and EOS if the model asks for them.
  /// In `keel_tokenize`, text such as "<|im_end|>" becomes its control token. In `keel_detokenize`, a control
  /// token becomes its text.
  KEEL_PARSE_SPECIAL = 2
};

typedef struct keel_tool_call {
  size_t size;
  const char* id;
  const char* name;
  const char* arguments;  ///< A JSON object.
} keel_tool_call;

typedef struct keel_message {
  size_t size;
  const char* role;
  const char* content;
  // The rest may be null.
  const char* reasoning;
  const keel_tool_call* calls;  ///< In an assistant's message, the calls that it made.
  size_t call_count;
  const char* call_id;  ///< In a tool's message, the call that it answers.
} keel_message;

typedef struct keel_chat_options {
  size_t size;
  const char* template_source;  ///< A Jinja template to use in place of the model's own.
  const char* variables;        ///< A JSON object with more variables for the template.
} keel_chat_options;

keel_status keel_tokenize(const keel_model* model, const char* text, size_t bytes, uint32_t flags,
                          keel_token* tokens, size_t capacity, size_t* count);
/// Renders the messages with the model's chat template, up to the start of the assistant's turn, and
/// tokenizes the result. Text in a message never becomes a control token.
keel_status keel_tokenize_chat(const keel_model* model, const keel_message* messages, size_t message_count,
                               const keel_chat_options* options, keel_token* tokens, size_t capacity,
                               size_t* count);
/// Converts tokens to text. The count includes the terminating zero byte.
keel_status keel_detokenize(const keel_model* model, const keel_token* tokens, size_t token_count,
                            uint32_t flags, char* text, size_t capacity, size_t* count);

// Batched decoding

/// A context holds the KV cache of one or more independent sequences.
typedef struct keel_context keel_context;

/// A field that is zero takes its default.
typedef struct keel_context_options {
  size_t size;
  /// The most tokens in each sequence. The default is the model's own length, shrunk to fit in memory.
  int32_t length;
  int32_t sequences;       ///< The number of sequences. The default is 1.
  int32_t pass_tokens;     ///< The most tokens in a micro-batch. The default is 512.
  bool quantize_cache;     ///< Stores the KV cache as Q8_0 instead of F16.
  keel_progress progress;  ///< Follows the loading of the weights.
  /// The most memory that a generator keeps for prompts that no request is using. If it is negative, it keeps
  /// none. By default they stay only in memory that the running requests could fill anyway.
  int64_t cache_bytes;
  /// If not null, a generator also keeps prompts in this folder, where they outlast the process.
  const char* cache_folder;
  /// How a generator speculates: "auto" (the default), "none" or a list of drafters; see docs/speculation.md.
  const char* speculation;
  const char* draft_model;  ///< The path of a small model that drafts for this one.
} keel_context_options;

typedef struct keel_batch_item {
  keel_token token;
  int32_t sequence;
  bool wants_logits;
} keel_batch_item;

/// Receives the logits that follow item number `item` of the batch. They are valid only during the call. The
/// callback must not use the context. Returning false cancels the decode.
typedef bool (*keel_logits_callback)(void* user, size_t item, const float* logits, size_t count);

keel_status keel_context_create(const keel_model* model, const keel_context_options* options,
                                keel_context** context);
/// Appends each token to its sequence. After a failure every sequence is as it was. `on_logits` and
/// `progress` may be null.
keel_status keel_context_decode(keel_context* context, const keel_batch_item* batch, size_t count,
                                keel_logits_callback on_logits, void* user, const keel_progress* progress);
/// Sets `*size` to the number of tokens in a sequence, and `*length` to the most that it can hold. Either
/// pointer may be null.
keel_status keel_context_get_size(const keel_context* context, int32_t sequence, int32_t* size,
                                  int32_t* length);
/// Keeps the first `size` tokens of a sequence, and drops the rest.
keel_status keel_context_truncate(keel_context* context, int32_t sequence, int32_t size);
keel_status keel_context_free(keel_context* context);

// Sampling

typedef struct keel_sampler keel_sampler;

/// Sampling options. Fill the struct with `keel_model_get_sampling`, and then change what you need. The
/// fields mean the same as the command line's options of those names.
typedef struct keel_sampling {
  size_t size;
  int64_t seed;  ///< If negative, Keel picks a random seed.
  float temperature;
  int32_t top_k;
  float top_p;
  float min_p;
  int32_t repeat_last_n;
  float repeat_penalty;
  float frequency_penalty;
  float presence_penalty;
} keel_sampling;

/// Fills `sampling` with what the model recommends, and with Keel's defaults for the rest.
keel_status keel_model_get_sampling(const keel_model* model, keel_sampling* sampling);
keel_status keel_sampler_create(const keel_sampling* sampling, keel_sampler** sampler);
/// Draws a token from one row of logits, and records it for the repetition penalties.
keel_status keel_sampler_sample(keel_sampler* sampler, const float* logits, size_t count, keel_token* token);
keel_status keel_sampler_free(keel_sampler* sampler);

// Generating text from prompts, with continuous batching

/// Any number of threads may use a generator. Only a step waits for another thread's step.
typedef struct keel_generator keel_generator;

typedef struct keel_request {
  size_t size;
  const keel_token* prompt;
  size_t prompt_count;
  int32_t max_tokens;             ///< If negative, there is no limit.
  bool show_special;              ///< Whether control tokens appear in the text.
  const keel_sampling* sampling;  ///< If null, the model's recommended sampling applies.
  const char* const* stop;        ///< Stop texts. The output ends just before the first one to appear.
  size_t stop_count;
  /// If not null, this JSON schema constrains the output. Output that finishes with KEEL_END_TOKEN is valid
  /// under the schema.
  const char* json_schema;
  /// Requests share cached prompts only if this is the same. Give each tenant its own. Null counts as empty.
  const char* cache_salt;
  const char* gbnf;  ///< If not null, this grammar constrains the output.
  /// If not null, this takes the place of the prompt, and the output is divided into reasoning, text and
  /// calls.
  const struct keel_chat* chat;
  /// If not null, a scale for each of the model's adapters. At most 8 may differ from 0.
  const float* adapter_scales;
  size_t adapter_scale_count;
} keel_request;

/// A function that the model may call.
typedef struct keel_tool {
  size_t size;
  const char* name;
  const char* description;  ///< May be null, like the next.
  const char* parameters;   ///< The JSON schema of its arguments.
  bool is_strict;           ///< Whether the arguments must follow that schema.
} keel_tool;

/// A conversation, and what its next answer may be. A field that is zero takes its default.
typedef struct keel_chat {
  size_t size;
  const keel_message* messages;  ///< If the last is an assistant's without calls, the answer continues it.
  size_t message_count;
  const keel_chat_options* options;
  const keel_tool* tools;
  size_t tool_count;
  bool must_call;
  const char* reasoning_effort;  ///< Such as "low". "none" turns reasoning off.
  int32_t reasoning_budget;      ///< The most tokens of reasoning.
} keel_chat;

/// The next part of a tool call.
typedef struct keel_call_delta {
  size_t size;
  int32_t index;   ///< Of the call among those of the answer.
  const char* id;  ///< The id and the name are empty except in a call's first part.
  const char* name;
  const char* arguments;  ///< The parts join to a JSON object.
  bool is_complete;       ///< It is set in the last part, which a call that is cut off lacks.
} keel_call_delta;

enum {
  KEEL_NOT_FINISHED = 0,
  KEEL_END_TOKEN = 1,
  KEEL_STOP_TEXT = 2,
  KEEL_MAX_TOKENS = 3,
  KEEL_CONTEXT_FULL = 4,
  KEEL_FAILED = 5  ///< This request has failed. The other requests continue.
};

/// The output that one step has produced for one request.
typedef struct keel_generated {
  size_t size;
  uint64_t request;
  keel_token token;  ///< The new token, or -1 if the request has ended without one.
  int32_t finish;
  const char* text;  ///< The new text: whole UTF-8 characters, followed by a zero byte.
  size_t text_bytes;
  /// The new reasoning, in the same form. Without a `chat`, only the channels of gpt-oss are told apart.
  const char* reasoning;
  size_t reasoning_bytes;
  keel_status status;  ///< With KEEL_FAILED, this and `message` give the cause.
  const char* message;
  const keel_call_delta* const* calls;
  size_t call_count;
  int32_t drafted_count;   ///< The number of guessed tokens that the model has verified so far.
  int32_t accepted_count;  ///< How many of those were right.
} keel_generated;

/// Creates a generator that runs up to `options->sequences` requests at once. Further requests wait.
keel_status keel_generator_create(const keel_model* model, const keel_context_options* options,
                                  keel_generator** generator);
/// Adds a request, and sets `*number` to the number that identifies it. `number` may be null.
keel_status keel_generator_add(keel_generator* generator, const keel_request* request, uint64_t* number);
keel_status keel_generator_cancel(keel_generator* generator, uint64_t number);
/// Advances every request by one step, calls `take` for each one that has new output, and sets `*pending` to
/// the number of requests that have not ended. `take` may add and cancel requests but not step, and
/// `generated` is valid only during its call. If the step fails, every request is as it was before the step.
keel_status keel_generator_step(keel_generator* generator,
                                void (*take)(void* user, const keel_generated* generated), void* user,
                                const keel_progress* progress, size_t* pending);
keel_status keel_generator_free(keel_generator* generator);

// Embeddings and reranking

/// Any number of threads may use an embedder at once.
typedef struct keel_embedder keel_embedder;

enum { KEEL_POOLING_OF_MODEL = 0, KEEL_POOLING_MEAN = 1, KEEL_POOLING_CLS = 2, KEEL_POOLING_LAST = 3 };

/// A field that is zero takes its default.
typedef struct keel_embedder_options {
  size_t size;
  int32_t length;   ///< The most tokens in a text. The default is the length that the model is meant for.
  int32_t pooling;  ///< A model that generates text has none of its own, and needs this.
  keel_progress progress;  ///< Follows the loading of the weights.
} keel_embedder_options;

/// A field that is zero takes its default.
typedef struct keel_embed_options {
  size_t size;
  bool truncate;       ///< Cuts the end off a text that is too long, which is otherwise KEEL_OUT_OF_RANGE.
  int32_t dimensions;  ///< Keeps only so many first values of each vector.
  int32_t normalize;   ///< Above 0, vectors get a length of 1, and below 0 not. By default the model decides.
  const char* prompt_name;  ///< One of the model's prompts, such as "query", to put in front of each text.
  keel_progress progress;
} keel_embed_options;

typedef struct keel_text {
  const char* data;
  size_t bytes;
} keel_text;

keel_status keel_embedder_create(const keel_model* model, const keel_embedder_options* options,
                                 keel_embedder** embedder);
/// Sets `*dimensions` to the size of a whole vector, and `*length` to the most tokens in a text. Either
/// pointer may be null.
keel_status keel_embedder_get_size(const keel_embedder* embedder, int32_t* dimensions, int32_t* length);
/// Writes the vectors of `count` texts, one after another. `capacity` counts floats.
keel_status keel_embed(const keel_embedder* embedder, const keel_text* texts, size_t count,
                       const keel_embed_options* options, float* vectors, size_t capacity);
/// Writes a score for each of `count` documents. The higher it is, the more relevant the document is to the
/// query.
keel_status keel_rerank(const keel_embedder* embedder, keel_text query, const keel_text* documents,
                        size_t count, const keel_embed_options* options, float* scores);
keel_status keel_embedder_free(keel_embedder* embedder);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*, readability-identifier-naming)

#endif
