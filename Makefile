# docs/testing.md says what each target covers.

CARGO ?= cargo
NEED := scripts/need-packages.sh
BUILD_PACKAGES := build-essential cmake libclang-dev patch perl
TEST_PACKAGES := $(BUILD_PACKAGES) curl openssl python3 util-linux
FUZZ_SECONDS ?= 60
CRYPTO_MB ?= $(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),yes,no)
FEATURES := $(if $(filter yes,$(CRYPTO_MB)),--features bsign_rustls/crypto-mb)

.PHONY: demo build test test-all lint conformance bench asan fuzz header servers crypto-mb

demo: build
	@target/release/testbed demo

build: crypto-mb
	@$(NEED) $(BUILD_PACKAGES)
	$(CARGO) build --locked --release --workspace $(FEATURES) --bins

test: crypto-mb servers
	@$(NEED) $(TEST_PACKAGES)
	$(CARGO) test --locked --workspace $(FEATURES)

test-all: test asan fuzz
	@command -v go >/dev/null || $(NEED) golang-go
	$(CARGO) test --locked --workspace $(FEATURES) --test server -- --ignored --test-threads=2

crypto-mb:
	@$(if $(FEATURES),scripts/fetch-crypto-mb.sh)

servers:
	@scripts/unpack-servers.sh

lint: crypto-mb
	@$(NEED) $(BUILD_PACKAGES) clang-tidy git shellcheck
	$(CARGO) fmt --all --check
	$(CARGO) fmt --manifest-path fuzz/Cargo.toml --check
	$(CARGO) clippy --locked --workspace $(FEATURES) --all-targets --test conformance -- -D warnings
	RUSTDOCFLAGS='-D warnings' $(CARGO) doc --locked --workspace $(FEATURES) --no-deps --lib
	shellcheck .ci/run scripts/*.sh openssl-patch/*.sh
	openssl-patch/lint.sh

conformance: crypto-mb
	@test -d '$(DATA)/keys' || { echo 'usage: make conformance DATA=DIR; see docs/testing.md' >&2; exit 2; }
	@$(NEED) $(BUILD_PACKAGES)
	BSIGN_DATA='$(abspath $(DATA))' $(CARGO) test --locked --workspace $(FEATURES) --test conformance

bench: build servers
	@$(NEED) valgrind
	@scripts/fetch-peer-openssl.sh
	target/release/testbed bench $(SUITE)

asan:
	@$(NEED) $(TEST_PACKAGES)
	scripts/asan.sh

fuzz:
	@$(NEED) $(BUILD_PACKAGES)
	scripts/fuzz.sh $(FUZZ_SECONDS)

header:
	UPDATE_HEADER=1 $(CARGO) test --locked -p bsign_engine --test header
