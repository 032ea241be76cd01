//! The C interface. `include/bsign.h` is generated from this module, and states its contract.
//!
//! Every `unsafe` block here rests on that contract: a pointer is NULL or valid for the call, a
//! buffer is as long as its length says, and a handle came from this module and is freed once.

#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod boundary;
mod engine;
mod key;
mod scheme;

pub use boundary::{bsign_last_error, bsign_status};
pub use engine::*;
pub use key::*;
pub use scheme::*;
