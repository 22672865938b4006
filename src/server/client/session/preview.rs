//! What a request will be when its turn comes, as far as the order of lock commands cares.

use super::Session;
use super::permission::Permission;
use crate::command::Local::{Auth, Hello, Quit, Reset};
use crate::command::{Route, Transaction};
use crate::lock;
use crate::resp::Request;

pub enum Preview {
    /// An EXTEND or an UNLOCK.
    Lease(lock::Command),
    /// Either of those may pass it.
    Chat,
    /// Only an EXTEND may pass it.
    Data,
    /// It may change what the requests after it mean.
    Barrier,
}

impl Session {
    pub fn is_in_multi(&self) -> bool {
        self.transaction.is_open()
    }

    /// `is_in_multi` follows the requests that have been previewed.
    pub fn preview(&self, request: &Request, is_in_multi: &mut bool) -> Preview {
        let Permission::Allowed(spec) = self.permission(request, false) else {
            return Preview::Barrier;
        };
        match spec.route {
            Route::Local(Auth | Hello | Quit | Reset) | Route::Subscription(_) => Preview::Barrier,
            Route::Transaction(verb) => {
                *is_in_multi = match verb {
                    Transaction::Multi => true,
                    Transaction::Exec | Transaction::Discard => false,
                    Transaction::Watch | Transaction::Unwatch => *is_in_multi,
                };
                Preview::Data
            }
            Route::Local(_) => Preview::Chat,
            Route::Lock if !*is_in_multi && matches!(spec.name, "extend" | "unlock") => {
                lock::Command::parse(request, self.protocol(), &self.label)
                    .map_or(Preview::Chat, Preview::Lease)
            }
            _ => Preview::Data,
        }
    }
}
