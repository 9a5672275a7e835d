/*
 * The nodes lie in one array, in the order of the text. common/json_scan.h checks only structure,
 * so UTF-8 and the spelling of numbers are checked here.
 */
#include "common/json_scan.h"
#include "sender/memory.h"
#include "sender/registry/json_tree.h"

#define KEPT_BYTES ((size_t) 256 * 1024)
#define NOT_JSON "it is not JSON"

static const char *
skip_digits(const char *at, const char *end)
{
	while (at < end && *at >= '0' && *at <= '9')
		at++;
	return at;
}

static bool
is_number(Bytes text)
{
	const char *end = text.data + text.length, *start = text.data + (text.data[0] == '-');
	const char *at = skip_digits(start, end);

	if (at == start || (*start == '0' && at - start > 1))
		return false;
	if (at < end && *at == '.')
	{
		start = at + 1;
		at = skip_digits(start, end);
		if (at == start)
			return false;
	}
	if (at == end || (*at | 0x20) != 'e')
		return at == end;
	start = at + 1 + (at + 1 < end && (at[1] == '+' || at[1] == '-'));
	return start < end && skip_digits(start, end) == end;
}

static bool
is_utf8(Bytes text)
{
	static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
	const unsigned char *at = (const unsigned char *) text.data, *end = at + text.length;

	while (at < end)
	{
		uint64_t word;
		uint32_t code;
		int more;

		if (end - at >= 8 && (memcpy(&word, at, 8), !(word & UINT64_C(0x8080808080808080))))
		{
			at += 8;
			continue;
		}
		if ((code = *at++) < 0x80)
			continue;
		more = (code >= 0xC0) + (code >= 0xE0) + (code >= 0xF0);
		if (more == 0 || code >= 0xF8 || end - at < more)
			return false;
		code &= 0x3FU >> more;
		for (int i = 0; i < more; code = code << 6 | (at[i++] & 0x3F))
			if ((at[i] & 0xC0) != 0x80)
				return false;
		if (code < least[more] || code > 0x10FFFF || (code & ~0x7FFU) == 0xD800)
			return false;
		at += more;
	}
	return true;
}

static const char *
read_scalar(JsonScan *scan, JsonNode *node, char first)
{
	node->text = json_value(scan);
	if (first == '"')
		node->kind = NODE_STRING;
	else if (!node->text.data)
		node->kind = NODE_NULL;
	else if (JSON_IS(node->text, "true") || JSON_IS(node->text, "false"))
		node->kind = NODE_BOOLEAN;
	else if (is_number(node->text))
		node->kind = NODE_NUMBER;
	else
		return NOT_JSON;
	return NULL;
}

static const char *
read_node(JsonTree *tree, JsonScan *scan, Bytes name, int depth)
{
	char first = json_peek(scan);
	size_t at = tree->count++;
	const char *problem = NULL;
	uint32_t count = 0;

	if (at == JSON_TREE_MOST_NODES)
		return "it has more than a million values";
	if (depth > JSON_TREE_MOST_DEPTH)
		return "it is nested more than 100 deep";
	if (at == tree->capacity)
		tree->nodes =
			memory_checked(realloc(tree->nodes, sizeof(JsonNode) * (tree->capacity = 2 * at + 64)));
	tree->nodes[at] = (JsonNode){first == '{' ? NODE_OBJECT : NODE_ARRAY, 0, 1, name, NULL_BYTES};
	if (first != '{' && first != '[')
		return read_scalar(scan, &tree->nodes[at], first);
	json_open(scan, first);
	for (name = NULL_BYTES;
		 !problem && (first == '{' ? json_next_member(scan, &name) : json_next_element(scan));
		 count++)
		problem = read_node(tree, scan, name, depth + 1);
	tree->nodes[at].count = count;
	tree->nodes[at].span = (uint32_t) (tree->count - at);
	return problem;
}

const char *
json_tree_read(JsonTree *tree, Bytes json)
{
	const char *problem;
	JsonScan scan;

	if (tree->text_capacity > KEPT_BYTES && json.length < KEPT_BYTES)
		json_tree_free(tree);
	if (json.length >= tree->text_capacity)
		tree->text = memory_checked(realloc(tree->text, tree->text_capacity = json.length + 1024));
	if (!is_utf8(json))
		return "it is not UTF-8";

	/* The zero ends a number for strtod(). */
	((char *) memcpy(tree->text, json.data, json.length))[json.length] = '\0';
	scan = json_scan(tree->text, json.length);
	tree->count = 0;
	problem = read_node(tree, &scan, NULL_BYTES, 0);
	return problem ? problem : json_finished(&scan) ? NULL : NOT_JSON;
}

void
json_tree_free(JsonTree *tree)
{
	free(tree->nodes);
	free(tree->text);
	*tree = (JsonTree){0};
}
