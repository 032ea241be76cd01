/*
 * The C interface of bsign_engine. SPDX-License-Identifier: Apache-2.0
 * Generated from src/ffi by `make header`; do not edit.
 *
 * Handles are opaque. Each is freed once, by its own function, which takes NULL too.
 * Any other pointer is checked for NULL, and a buffer of length zero may be NULL.
 * Outputs come last, and only BSIGN_OK writes them. No call unwinds into its caller.
 */

#ifndef BSIGN_H
#define BSIGN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/*
 The outcome of a call. After a failure, `bsign_last_error` has the details.
 */
typedef enum bsign_status {
  /*
   Done.
   */
  BSIGN_OK = 0,
  /*
   The root is not signed yet. This is no failure.
   */
  BSIGN_PENDING = 1,
  /*
   The signature is not valid.
   */
  BSIGN_REJECTED = 2,
  /*
   The queue is full.
   */
  BSIGN_OVERLOADED = 3,
  /*
   The signer failed.
   */
  BSIGN_FAILED = 4,
  /*
   The key is damaged or of an unknown algorithm.
   */
  BSIGN_BAD_KEY = 5,
  /*
   A pointer is NULL, a buffer is too small, or a limit is out of range.
   */
  BSIGN_MISUSE = 6,
  /*
   A bug in the engine.
   */
  BSIGN_PANIC = 7,
} bsign_status;

/*
 Gathers messages into trees and signs their roots. Any number of threads may use it at once.
 A forked child may go on using it, and gets threads of its own.
 */
typedef struct bsign_engine bsign_engine;

/*
 A private key. Any number of threads may use it at once.
 */
typedef struct bsign_key bsign_key;

/*
 A place in a batch. Use it from one thread at a time.
 */
typedef struct bsign_ticket bsign_ticket;

/*
 What an engine has done in this process.
 */
typedef struct bsign_counters {
  /*
   Root signatures made.
   */
  uint64_t trees;
  /*
   Messages in those trees.
   */
  uint64_t messages;
  /*
   Messages whose root could not be signed.
   */
  uint64_t failed;
  /*
   Messages turned away because the queue was full.
   */
  uint64_t refused;
  /*
   Messages whose ticket was freed before their tree was sealed.
   */
  uint64_t abandoned;
  /*
   Messages that wait now.
   */
  uint64_t queued;
} bsign_counters;

/*
 Runs on the thread that signed, which may be one inside `bsign_engine_flush`. It must only
 signal: it may not block or call the engine.
 */
typedef void (*bsign_callback)(void *arg);

/*
 A row of the table of schemes. Rows and their strings last as long as the process.
 */
typedef struct bsign_scheme {
  /*
   The position of this row.
   */
  size_t index;
  /*
   Such as "ml-dsa-44".
   */
  const char *name;
  /*
   Such as "batch-ml-dsa-44".
   */
  const char *batch_name;
  /*
   The dotted OID of the key's algorithm.
   */
  const char *key_oid;
  /*
   The dotted OID of a batch-signed certificate's signature algorithm.
   */
  const char *batch_oid;
  /*
   The TLS SignatureScheme of the plain form.
   */
  uint16_t plain_code;
  /*
   The TLS SignatureScheme of the batch form.
   */
  uint16_t batch_code;
  /*
   If so, `key_oid` also names plain signatures, and takes no parameters.
   */
  bool is_post_quantum;
  /*
   The strength of the tree, and of a post-quantum key.
   */
  int security_bits;
  /*
   No plain signature is longer.
   */
  size_t max_plain_len;
  /*
   No batch signature is longer.
   */
  size_t max_batch_len;
} bsign_scheme;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/*
 Describes this thread's last failure. Never NULL, and valid until its next call of the engine.
 */
const char *bsign_last_error(void);

/*
 Makes an engine. Zero stands for a limit's default.
 */
enum bsign_status bsign_engine_new(size_t tree_size,
                                   size_t threads,
                                   size_t queue_limit,
                                   struct bsign_engine **out);

/*
 Another handle to the same engine, to be freed separately. NULL only if `engine` is.
 */
struct bsign_engine *bsign_engine_clone(const struct bsign_engine *engine);

/*
 Frees a handle. Messages that wait are still signed.
 */
void bsign_engine_free(struct bsign_engine *engine);

/*
 Queues a copy of `message` for `key`, without blocking. Call `bsign_engine_flush` or
 `bsign_ticket_wait` before you sleep, or the message may wait for ever.
 */
enum bsign_status bsign_engine_submit(const struct bsign_engine *engine,
                                      const struct bsign_key *key,
                                      const uint8_t *message,
                                      size_t message_len,
                                      struct bsign_ticket **out);

/*
 Says that the caller has no more ready work, so that what waits may be sealed. Roots of quick
 keys may be signed, and callbacks run, inside this call.
 */
enum bsign_status bsign_engine_flush(const struct bsign_engine *engine);

/*
 Reads the counters.
 */
enum bsign_status bsign_engine_counters(const struct bsign_engine *engine,
                                        struct bsign_counters *out);

/*
 Calls `callback(arg)` once the ticket has an answer, at once if it has one now. The callback is
 never running or called after `bsign_ticket_free` returns, and `arg` must last until then.
 */
enum bsign_status bsign_ticket_on_ready(const struct bsign_ticket *ticket,
                                        bsign_callback callback,
                                        void *arg);

/*
 BSIGN_PENDING until the root is signed, and then whether that worked.
 */
enum bsign_status bsign_ticket_check(const struct bsign_ticket *ticket);

/*
 Flushes the engine, and blocks until the root is signed.
 */
enum bsign_status bsign_ticket_wait(const struct bsign_ticket *ticket);

/*
 Copies the signature to `out`, or returns what `bsign_ticket_check` would. `max_batch_len` bytes
 are always room enough. It may be called again, and the ticket still has to be freed.
 */
enum bsign_status bsign_ticket_collect(const struct bsign_ticket *ticket,
                                       uint8_t *out,
                                       size_t out_cap,
                                       size_t *out_len);

/*
 Gives up the ticket, at any time. The rest of its tree goes on.
 */
void bsign_ticket_free(struct bsign_ticket *ticket);

/*
 Loads a DER private key: PKCS#8, PKCS#1 or SEC1.
 */
enum bsign_status bsign_key_from_der(const uint8_t *der, size_t der_len, struct bsign_key **out);

/*
 Another handle to the same key, to be freed separately. NULL only if `key` is.
 */
struct bsign_key *bsign_key_clone(const struct bsign_key *key);

/*
 Frees a handle. Messages that wait for the key are still signed.
 */
void bsign_key_free(struct bsign_key *key);

/*
 The scheme that `key` signs with. NULL only if `key` is.
 */
const struct bsign_scheme *bsign_key_scheme(const struct bsign_key *key);

/*
 Points `out` at the contents of X.509's subjectPublicKey, which last as long as `key`.
 */
enum bsign_status bsign_key_public(const struct bsign_key *key,
                                   const uint8_t **out,
                                   size_t *out_len);

/*
 Makes a plain signature on the calling thread. `max_plain_len` bytes are always room enough.
 */
enum bsign_status bsign_key_sign_plain(const struct bsign_key *key,
                                       const uint8_t *message,
                                       size_t message_len,
                                       uint8_t *out,
                                       size_t out_cap,
                                       size_t *out_len);

/*
 Checks a plain or a batch signature, as `code` says, under a DER SubjectPublicKeyInfo. The key
 must be of that code's scheme. The process shares one cache of checked roots.
 */
enum bsign_status bsign_verify(uint16_t code,
                               const uint8_t *spki,
                               size_t spki_len,
                               const uint8_t *message,
                               size_t message_len,
                               const uint8_t *signature,
                               size_t signature_len);

/*
 The row at `index`, or NULL past the end of the table.
 */
const struct bsign_scheme *bsign_scheme_at(size_t index);

/*
 The row that has `code` as its plain or its batch code, or NULL.
 */
const struct bsign_scheme *bsign_scheme_of_code(uint16_t code);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* BSIGN_H */
