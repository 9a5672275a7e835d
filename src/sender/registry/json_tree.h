/*
 * A payload's JSON as a tree, for taking its members in a schema's order.
 *
 * Numbers stay text. A JSON library gives them as doubles, which would round an amount of money.
 */
#ifndef PGLSN_SENDER_REGISTRY_JSON_TREE_H
#define PGLSN_SENDER_REGISTRY_JSON_TREE_H

#include "common/bytes.h"

#define JSON_TREE_MOST_DEPTH 100
#define JSON_TREE_MOST_NODES 1000000

typedef enum NodeKind
{
	NODE_NULL,
	NODE_BOOLEAN,
	NODE_NUMBER,
	NODE_STRING,
	NODE_ARRAY,
	NODE_OBJECT
} NodeKind;

/* A container's first item is the node after it. */
typedef struct JsonNode
{
	NodeKind kind;
	uint32_t count; /* of items */
	uint32_t span;	/* from here to the next item of its container */
	Bytes name;		/* in an object */
	Bytes text;		/* of a scalar; a string's is decoded, and valid UTF-8 */
} JsonNode;

/* All zeros is an empty one. It keeps its memory for the next text, unless that is much. */
typedef struct JsonTree
{
	JsonNode *nodes;
	size_t count;
	size_t capacity;
	char *text;
	size_t text_capacity;
} JsonTree;

/* Returns NULL, or what is wrong. The root is the first node. */
extern const char *json_tree_read(JsonTree *tree, Bytes json);
extern void json_tree_free(JsonTree *tree);

#endif
