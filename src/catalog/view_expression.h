/*
 * Which expressions a relayed view or a capture's filter may have, and the form in which they are
 * kept.
 *
 * The relay runs them as a superuser, perhaps days after the commit and more than once. The
 * invariant: a kept expression gives the same result for a row whenever it runs, and runs no user's
 * code. So it may call only what is built in and depends on the row alone, under
 * server/fixed_settings.h.
 *
 * Nor may it need anything that a user could rename or drop meanwhile. A domain becomes its base
 * type, and an enum its label as text. A column of any other type that is not built in is known
 * only by its text, and can be selected as it is, cast or tested for NULL. For example, where
 * `stage` is an enum:
 *
 *   stage = 'paid'     is kept as a comparison of two texts, and runs after DROP TYPE too
 *   stage > 'open'     is refused, since labels do not sort as their texts do
 *   stage::text > 'o'  is kept
 *   now() - created    is refused, since a second reading of the row would give another value
 */
#ifndef PGLSN_CATALOG_VIEW_EXPRESSION_H
#define PGLSN_CATALOG_VIEW_EXPRESSION_H

#include "nodes/primnodes.h"
#include "server/problem.h"

typedef struct ViewCheck
{
	Oid table;
	const List *numbers; /* of the table's columns that the view reads */
	const char *refused; /* the first construct that is not allowed, in words */
	const char *hint;	 /* or NULL for the general one */
	List *enums;		 /* the OIDs of those whose labels it reads or names */
	Oid restricted;		 /* a function that it calls and that PUBLIC may not, if any */
	int takes;			 /* private */
} ViewCheck;

/*
 * Rewrites an item of the select list or the condition in place, so that its Vars count within
 * `numbers` and it has only built-in types. False if something is refused.
 */
extern bool view_expression_rewrite(Node *expression, ViewCheck *check);

/* Whether all the types and functions in a tree are built in. */
extern bool view_expression_is_built_in(Node *expression);

/*
 * The first construct that parses XML, in words, or NULL. server/budget.c cannot stop libxml
 * safely, so a new view or filter may have none. One from release 0.2.0 goes on, with no limit on
 * its time.
 */
extern const char *view_expression_find_xml(Node *expression);

/* The built-in type that stands for a column's. */
extern Oid view_expression_type(Oid type);

extern bool view_expression_is_own_collation(Oid collation);

#endif
