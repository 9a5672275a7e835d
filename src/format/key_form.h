/*
 * A captured row's key in three forms, and the ways between them:
 *
 *   texts   as SQL takes them, and as a job stores them      19.90   2024-01-02
 *   image   as route/captured.h has a row, but with only the key's fields set
 *   JSON    as the format json spells it                     {"total":"B8Y=","day":19724}
 *
 * Two rows have the same record key, in any format, if and only if their JSON is the same. Their
 * texts need not be: as a numeric, 1.0 and 1.00 are one key.
 *
 * Results are in the current memory context. Nothing here reads the catalog, and no key raises an
 * error.
 */
#ifndef PGLSN_FORMAT_KEY_FORM_H
#define PGLSN_FORMAT_KEY_FORM_H

#include "table/capture.h"

typedef struct KeyForm KeyForm;

extern KeyForm *key_form_create(const Capture *capture);

/* A text is NULL for SQL's null. An image has null where the list is too short. */
extern Bytes *key_form_image(const KeyForm *form, const List *texts);
extern List *key_form_texts(const KeyForm *form, const Bytes *image);

/* In UTF-8. A value that no record can have is given as {"text":"..."}. */
extern Bytes key_form_print(const KeyForm *form, const Bytes *image);

/*
 * An image that prints as this JSON but for the names, which Avro may have changed; or NULL if none
 * is found. Whether the columns' types accept its texts is for the caller to find out.
 */
extern Bytes *key_form_restore(const KeyForm *form, Bytes json);

#endif
