//! The attributes of `distlock`. Use them through that crate.
//!
//! Each is parsed (`options`, `function`), checked (`key`, `template`, `duration`) and expanded (`lock`,
//! `idempotent`, `wrap`) to one call into `distlock`. There is no locking logic here.

mod duration;
mod function;
mod idempotent;
mod key;
mod literals;
mod lock;
mod names;
mod options;
mod template;
mod wrap;

use proc_macro::TokenStream;

/// Runs an `async fn` under a distributed lock.
///
/// ```text
/// #[distributed_lock(key = "coupon_<id>", ttl = "10s")]
/// async fn claim(Path(id): Path<u64>) -> Result<String, StatusCode> { .. }
/// ```
///
/// | option | meaning |
/// |---|---|
/// | `key = "coupon_<id>"` | The lock's name, or `["a_<x>", "a_<y>"]` for several. `<path>` is a parameter, a binding in a parameter's pattern, or a field of one, of any `Display` type. |
/// | `key = format!("user_{}", email.to_lowercase())` | Any other expression is the name itself, of any `AsRef<str>` type. It is evaluated once, before the body. |
/// | `keys = seats.iter().map(\|seat\| format!("seat_{seat}"))` | 1 to 64 names, from an iterator or a list. |
/// | `ttl`, `wait`, `max_hold`, `hold_at_least`, `settle` | As on `Lock`: a string such as `"10s"`, checked at compile time, or a `Duration` expression. |
/// | `wait_forever`, `renew = false`, `read`, `permits = 5`, `frees_key`, `metric_label = ".."` | As on `Lock`. |
/// | `on_lost = "continue"` | Lets the body finish if the lease is lost. The default is `"cancel"`. |
/// | `cancellable` | Drops the body with its caller, as an ordinary future. |
/// | `detach` | Runs the body in its own task from the start. |
/// | `client = self.locks` | The client. The default is that of `Client::as_default` or `Client::install`. |
/// | `on_error = \|error\| ..` | The value to return for a `distlock::Error`. |
///
/// A body that has started runs to its end, even if its caller is dropped, so it must be
/// `Send + 'static`. A function with a reference, a lifetime or a generic type among its parameters
/// cannot outlive its caller, and is cancellable without saying so.
///
/// Without `on_error`, the function returns `Result<T, E>` with `E: From<distlock::Error>`. With
/// the `axum` feature it may also return `Response`, `StatusCode`, `(StatusCode, String)` or
/// `impl IntoResponse`.
///
/// It works on methods, generics and `async-trait` methods, and beside `#[tracing::instrument]` and
/// `#[axum::debug_handler]` in either order.
///
/// # Keys
///
/// A key that is an expression should only borrow. Unlike a template it escapes nothing, so
/// `format!("{a}_{b}")` can give two pairs one name. `KeyTemplate` renders a template's names for code that
/// takes the same lock by hand.
///
/// Other tools' placeholders (`#id`, `$id`, `/:id`, `{}`, `%s`) would give every call the same key, so in a
/// key with no `<..>` they are a compile error. `{id}` is one in any key. If the text is meant, put it in a
/// `const`.
///
/// # A body that outlives its caller
///
/// It keeps the locks, the idempotency claim, the default client and the span around it, and stops if one
/// of those leases is lost. Your own task-locals, and a guard that the caller holds, do not follow it. It
/// is logged if it outlives its caller by a TTL.
///
/// A body owns every binding and every `_` parameter, used or not, and drops them when it ends. The caller
/// keeps what a pattern leaves unbound, and any reference, or parameter named in `on_error`, that the body
/// does not use.
#[proc_macro_attribute]
pub fn distributed_lock(options: TokenStream, item: TokenStream) -> TokenStream {
    expand(lock::expand, options, item)
}

/// Runs an `async fn` once for each key, and gives a repeat the stored result.
///
/// ```text
/// #[idempotent(key = "charge_<order.id>", scope = "charges", payload = order)]
/// async fn charge(order: Order) -> Result<Receipt, MyError> { .. }
/// ```
///
/// `Ok` is stored as JSON. After an `Err` the key has failed, and a repeat gets `Indeterminate` unless
/// the function is `repeatable`. The body outlives its caller as that of `#[distributed_lock]` does. With
/// both on one function, the key is claimed first, and is freed if the lock is refused.
///
/// | option | meaning |
/// |---|---|
/// | `key`, `on_lost`, `cancellable`, `detach`, `client`, `on_error` | As on `#[distributed_lock]`, with one key, which must name a parameter. |
/// | `scope = "charges"` | Whose records these are. It is required. |
/// | `payload = order` | What must be the same in a repeat. Write `(a, b)` for several values. |
/// | `label = order.id` | What a person finds the key by if it fails. By default it is the scope, if that is a literal. |
/// | `retain`, `ttl`, `wait`, `wait_forever`, `max_hold`, `repeatable`, `at_most_once`, `strict`, `max_result_size` | As on `Idempotent`. |
/// | `transactional`, `isolation = "serializable"` | As on `Idempotent`, with the feature `postgres`. |
#[proc_macro_attribute]
pub fn idempotent(options: TokenStream, item: TokenStream) -> TokenStream {
    expand(idempotent::expand, options, item)
}

type Expansion = syn::Result<proc_macro2::TokenStream>;

fn expand(
    attribute: fn(proc_macro2::TokenStream, function::Function) -> Expansion,
    options: TokenStream,
    mut item: TokenStream,
) -> TokenStream {
    match function::Function::read(item.clone().into())
        .and_then(|function| attribute(options.into(), function))
    {
        Ok(expanded) => expanded.into(),
        Err(error) => {
            // The item stays, so that one mistake does not become an error at every caller.
            item.extend(TokenStream::from(error.into_compile_error()));
            item
        }
    }
}
