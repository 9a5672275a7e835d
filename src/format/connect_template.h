/*
 * A value of which most is the same in every record, written down once, with blanks for the rest.
 *
 * The format's own writer makes the text, from a value that has a CONNECT_BLANK for each part that
 * varies. So a template knows no format. For a struct of two blanks and a constant, in JSON:
 *
 *   {"id":  <blank 0>  ,"db":"shop","lsn":  <blank 1>  }
 *
 * A record is written by filling each blank in its order, and then ending the template. The bytes
 * are those that the writer gives for the whole value.
 */
#ifndef PGLSN_FORMAT_CONNECT_TEMPLATE_H
#define PGLSN_FORMAT_CONNECT_TEMPLATE_H

#include "format/connect.h"
#include "server/packing.h"

/* Text up to this length is copied as one block of this length, which needs no call of memcpy(). */
#define TEMPLATE_BLOCK 32

/* connect_json_value() or connect_avro_value() */
typedef void (*ConnectWriter)(StringInfo out, const ConnectSchema *schema,
							  const ConnectValue *value);

typedef struct ConnectTemplate
{
	ConnectWriter write;
	int count;			  /* of blanks */
	ConnectBlank *blanks; /* and one more, for the end of the text */
	Bytes text;			  /* followed by TEMPLATE_BLOCK bytes that may be read */
} ConnectTemplate;

/* It lives in the current memory context. Each of its blanks must then go into one value. */
extern ConnectTemplate connect_template_create(ConnectWriter write, int count);

/* The blanks must be numbered in the order in which they are written. */
static inline ConnectValue
connect_template_blank(const ConnectTemplate *template, int number)
{
	return (ConnectValue){CONNECT_BLANK, .blank = &template->blanks[number]};
}

/* Writes the text: the value, between an opening and a closing that may be empty. */
extern void connect_template_prepare(ConnectTemplate *template, const char *opening,
									 const ConnectSchema *schema, const ConnectValue *value,
									 const char *closing);

/* Appends the text before the blank, for a caller that writes the blank's value by itself. */
static inline void
connect_template_lead_to(StringInfo out, const ConnectTemplate *template, int number)
{
	const ConnectBlank *blank = &template->blanks[number];
	size_t length = (size_t) (blank->place - blank->text_start);
	char *room = pack_reserve(out, length + TEMPLATE_BLOCK);

	if (length <= TEMPLATE_BLOCK)
		memcpy(room, template->text.data + blank->text_start, TEMPLATE_BLOCK);
	else
		memcpy(room, template->text.data + blank->text_start, length);
	out->len += (int) length;
}

static inline void
connect_template_fill(StringInfo out, const ConnectTemplate *template, int number,
					  const ConnectValue *value)
{
	connect_template_lead_to(out, template, number);
	template->write(out, template->blanks[number].schema, value);
}

static inline void
connect_template_end(StringInfo out, const ConnectTemplate *template)
{
	connect_template_lead_to(out, template, template->count);
}

#endif
