//! Takes a parameter that a detached body does not use along with it, if it is `Send`.

use std::future::pending;
use std::marker::PhantomData;
use std::pin::Pin;

use futures_util::FutureExt;
use tokio::sync::oneshot;

/// Owns, as an `Owner`, all or part of a parameter of type `T`.
#[derive(Debug)]
pub struct Unused<T, Owner = T, Probe = ()>(Option<Owner>, PhantomData<fn(T, Probe)>);

impl<T> Unused<T> {
    /// A parameter that has a name.
    pub fn whole(parameter: T) -> Self {
        Self(Some(parameter), PhantomData)
    }
}

impl<T, F: Future> Unused<T, Pin<Box<F>>> {
    /// What a pattern leaves of a parameter, and what it binds. Only a stack frame can own a value
    /// that is partly moved, so `destructure` stays suspended in [`Parts::hand_over`].
    pub fn rest<B>(parameter: T, destructure: impl FnOnce(T, Parts<B>) -> F) -> (Self, B) {
        let (sender, mut bound) = oneshot::channel();
        let mut frame = Box::pin(destructure(parameter, Parts(sender)));
        frame.as_mut().now_or_never();
        let bound = bound.try_recv().expect("the attribute's code hands over before it waits");
        (Self(Some(frame), PhantomData), bound)
    }
}

impl<T, Owner> Unused<T, Owner> {
    /// `Probe` has the types that may be parameters of an enclosing `impl`, and so may borrow. The one
    /// sign of such a parameter is that it is not known to be `Unpin`.
    pub fn unless_generic<Probe>(self) -> Unused<T, Owner, Probe> {
        Unused(self.0, PhantomData)
    }
}

impl<T: Send, Owner, Probe: Unpin> Unused<T, Owner, Probe> {
    /// What the body is to own. Where a bound fails, the call means [`Stays::carrier`].
    pub fn carrier(&mut self) -> Option<Owner> {
        self.0.take()
    }
}

/// Leaves the parameter with the caller.
pub trait Stays {
    /// Carries nothing.
    fn carrier(&mut self) -> Option<()> {
        None
    }
}

impl<T, Owner, Probe> Stays for Unused<T, Owner, Probe> {}

/// The way out of [`Unused::rest`] for a pattern's bindings.
#[derive(Debug)]
pub struct Parts<B>(oneshot::Sender<B>);

impl<B> Parts<B> {
    /// Never ends.
    pub async fn hand_over(self, bindings: B) {
        _ = self.0.send(bindings);
        pending().await
    }
}
