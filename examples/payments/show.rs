//! Prints what a customer gets.

use axum::body::Bytes;
use axum::http::Response;

pub fn show(step: &str, response: &Response<Bytes>) {
    let is_replay = response.headers().contains_key("idempotent-replayed");
    let mark = if is_replay { ", replayed" } else { "" };
    println!("\n{step}: {}{mark}", response.status());
    println!("  {}", String::from_utf8_lossy(response.body()));
}
