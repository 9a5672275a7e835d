/*
 * What Java's own classes put into Debezium's records.
 */
#ifndef PGLSN_FORMAT_JAVA_H
#define PGLSN_FORMAT_JAVA_H

#include "format/connect.h"

#define JAVA_REAL_SIZE 32

/* As Double.toString() or Float.toString(). Returns the length, and adds no terminator. */
extern int java_print_real(double real, bool is_float, char *text);

/*
 * Puts pairs of a key and a value into the order of a HashMap that was made with that capacity, and
 * got them one by one. Each key is a string or an integer.
 */
extern void java_order_map(ConnectValue *items, int pairs, int capacity);

#endif
