//! The examples, run as a user runs them.

mod checkout;
mod example;
mod flash_sale;
mod grpc;
mod order_timeout;
mod payments;
mod sale;
mod singleton;
