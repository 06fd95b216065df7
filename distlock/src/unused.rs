//! Takes a parameter that a detached body does not use along with it, if it is `Send`.

use std::future::pending;
use std::marker::PhantomData;
use std::pin::Pin;

use futures_util::FutureExt;
use tokio::sync::oneshot;

/// Owns, as an `Owner`, all or part of a parameter of type `T`.
#[derive(Debug)]
pub struct Unused<T, Owner = T, Of: ?Sized = ()>(Option<Owner>, PhantomData<fn(T, &Of)>);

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
    /// For a type that names `Self`. In a trait's provided method `Self` may borrow, and the one
    /// sign of such a method is that `Self` is not `Sized`.
    pub fn of<Of: ?Sized>(self) -> Unused<T, Owner, Of> {
        Unused(self.0, PhantomData)
    }
}

impl<T: Send, Owner, Of: Sized> Unused<T, Owner, Of> {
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

impl<T, Owner, Of: ?Sized> Stays for Unused<T, Owner, Of> {}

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
