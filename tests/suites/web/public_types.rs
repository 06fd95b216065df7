//! What a program may rely on for every public type.

use std::fmt::Debug;

use distlock::*;
use distlock_tower::*;

macro_rules! assert_debug_send_sync {
    ($($type:ty),+ $(,)?) => {
        const fn check<T: Debug + Send + Sync + 'static>() {}
        $(const _: () = check::<$type>();)+
    };
}

assert_debug_send_sync!(
    Attempt,
    Client,
    ClientBuilder,
    DeadLetter,
    Delivery<u64>,
    Error,
    ErrorKind,
    Guard,
    Holder,
    Idempotent,
    KeyTemplate,
    Lease,
    Lock,
    LockInfo,
    MessageId,
    OnLost,
    Queue<u64>,
    QueueCounts,
    Received<u64>,
    RecordInfo,
    RecordState,
    Target,
    Body,
    IdempotencyKey,
    IdempotencyLayer,
    IdempotencyService<()>,
    LockLayer,
    LockService<()>,
    Rejection,
    ResponseFuture<(), ()>,
    Scope,
    ServiceLock<(), ()>,
    ServiceLockLayer<()>,
);
