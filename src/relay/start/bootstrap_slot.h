/*
 * The relay's wait for CREATE EXTENSION.
 *
 * A slot cannot be made while the transaction that creates the extension runs, yet that same
 * transaction may insert events. So the waiting relay keeps a temporary slot moving, and copies it
 * to a lasting one when the extension's script asks. If that transaction then fails, or the
 * extension is dropped later, the relay finds its slot without an extension and drops it.
 *
 * It keeps no such slot beside one that it will adopt, without room for the copy, or for a remote
 * server, where one that CREATE EXTENSION left behind might never be dropped.
 */
#ifndef PGLSN_RELAY_START_BOOTSTRAP_SLOT_H
#define PGLSN_RELAY_START_BOOTSTRAP_SLOT_H

#include "upstream/upstream.h"

extern void bootstrap_slot_await_extension(Upstream *upstream, Installation *installation);

/* Whether the file's slot is still the one that a relay left, and not another of that name. */
extern bool bootstrap_slot_was_kept(const PositionFile *file);

#endif
