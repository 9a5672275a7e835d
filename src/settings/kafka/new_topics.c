/*
 * Reads the text into Property values first, whichever tool's syntax it is in, and then sorts those
 * into the number of partitions, the number of replicas, the rate limit and the topic's own
 * settings. So these mean the same:
 *
 *   --partitions 6 --config retention.ms=1000
 *   partitions=6, retention.ms=1000
 */
#include "postgres.h"

#include "lib/stringinfo.h"

#include "settings/kafka/new_topics.h"
#include "settings/syntax.h"

#define DEFAULT_PER_DAY 100

#define HINT                                                                                       \
	"Write name=value pairs, such as 'partitions=6 replication.factor=3 retention.ms=604800000'. " \
	"A name is partitions, replication.factor, max_per_day or one of Kafka's topic settings."

#define SPACES " \t\n\v\f\r"
#define SEPARATORS SPACES ",;"
#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define NAME_CHARS LETTERS DIGITS "._-"
#define CONNECT_PREFIX "topic.creation.default."

/* Each list of words has a space at both ends. */
#define PARTITIONS_NAMES " partitions num.partitions partition.count partitions.count "
#define REPLICAS_NAMES " replication.factor default.replication.factor replicas "
#define IDLE_FLAGS " create if.not.exists "
#define TOOL_FLAGS " topic bootstrap.server command.config zookeeper replica.assignment "

typedef struct Reader
{
	const char *text;
	const char *at;
	int offset; /* of `text` in the setting, where it is a quoted part of that */
	List *properties;
} Reader;

static Problem *
problem_at(int place, const char *fault)
{
	return setting_problem(psprintf("%s at character %d.", fault, place), HINT);
}

static int
place_of(const Reader *reader)
{
	return reader->offset + (int) (reader->at - reader->text) + 1;
}

static bool
is_among(const char *word, const char *words)
{
	return !strchr(word, ' ') && strstr(words, psprintf(" %s ", word));
}

static bool
is_quote(char c)
{
	return c == '"' || c == '\'';
}

static char *
take(Reader *reader, size_t length)
{
	reader->at += length;
	return pnstrdup(reader->at - length, length);
}

/* replication-factor, REPLICATION_FACTOR and replicationFactor are replication.factor. */
static char *
kafka_spelling(const char *name)
{
	StringInfoData out;

	initStringInfo(&out);
	for (const char *c = name; *c; c++)
	{
		if (c > name && *c >= 'A' && *c <= 'Z' && c[-1] >= 'a' && c[-1] <= 'z')
			appendStringInfoChar(&out, '.');
		appendStringInfoChar(&out, *c == '-' || *c == '_' ? '.' : (char) pg_ascii_tolower(*c));
	}
	if (strncmp(out.data, CONNECT_PREFIX, strlen(CONNECT_PREFIX)) == 0)
		return out.data + strlen(CONNECT_PREFIX);
	return out.data;
}

/* What stands between quotes, or the brackets that kafka-configs.sh puts around a list. */
static Problem *
read_enclosed(Reader *reader, char **inside)
{
	const char *end = strchr(reader->at + 1, *reader->at == '[' ? ']' : *reader->at);

	if (!end)
		return problem_at(place_of(reader), "A quote or a bracket is never closed");
	*inside = pnstrdup(reader->at + 1, end - reader->at - 1);
	reader->at = end + 1;
	return NULL;
}

/* A comma ends a value, except in the one list that is commonly written bare. */
static char *
read_bare_value(Reader *reader)
{
	char *value = take(reader, strcspn(reader->at, SEPARATORS "=\\"));
	const char *next = syntax_skip_space(reader->at);
	size_t length;

	if (*next != ',' || !is_among(value, " compact delete "))
		return value;
	next = syntax_skip_space(next + 1);
	length = strcspn(next, SEPARATORS "\\");
	if (!is_among(pnstrdup(next, length), " compact delete "))
		return value;
	reader->at = next;
	return psprintf("%s,%s", value, take(reader, length));
}

static Problem *
read_value(Reader *reader, Property *property)
{
	int place = place_of(reader);
	Problem *problem = NULL;

	if (is_quote(*reader->at) || *reader->at == '[')
		problem = read_enclosed(reader, &property->value);
	else
	{
		/* In "a= b=1" and "--a --b 1", what follows is the next name. */
		property->value = read_bare_value(reader);
		if (*reader->at == '=' || !property->value[0] || strncmp(property->value, "--", 2) == 0)
			return problem_at(place, "A value is missing, or runs into the next name,");
	}
	if (!problem && *reader->at && !strchr(SEPARATORS "\\", *reader->at))
		return problem_at(place_of(reader), "A space is missing");
	return problem;
}

static Problem *read_entries(Reader *reader);

/* Quotes may stand around a name, or around whole entries, and then the name stays NULL. */
static Problem *
read_name(Reader *reader, Property *property)
{
	Reader inner = {.offset = place_of(reader), .properties = reader->properties};
	Problem *problem;
	char *name;

	if (!is_quote(*reader->at))
		name = take(reader, strspn(reader->at, NAME_CHARS));
	else if ((problem = read_enclosed(reader, &name)))
		return problem;
	else if (name[strspn(name, NAME_CHARS)] || !name[0])
	{
		inner.text = inner.at = name;
		problem = read_entries(&inner);
		reader->properties = inner.properties;
		return problem;
	}
	if (!name[0] || !strchr(LETTERS, name[0]))
		return problem_at(property->place, "A name is expected");
	property->name = kafka_spelling(name);
	return NULL;
}

static Problem *
read_entry(Reader *reader)
{
	Property *property = palloc0(sizeof(Property));
	bool is_flag = strncmp(reader->at, "--", 2) == 0;
	Problem *problem;

	property->place = place_of(reader);
	reader->at += is_flag ? 2 : 0;
	if ((problem = read_name(reader, property)) || !property->name)
		return problem;
	if (is_among(property->name, TOOL_FLAGS))
		return problem_at(property->place,
						  "An option that is not a topic's setting must be left out");
	if (is_flag && is_among(property->name, IDLE_FLAGS))
		return NULL;
	reader->at = syntax_skip_space(reader->at);
	if (*reader->at == '=' || *reader->at == ':')
		reader->at = syntax_skip_space(reader->at + 1);
	else if (!is_flag)
		return problem_at(property->place, "No equals sign follows the name");

	/* What follows --config is an entry like any other. */
	if (is_flag && strcmp(property->name, "config") == 0)
		return NULL;
	reader->properties = lappend(reader->properties, property);
	return read_value(reader, property);
}

/* It recurs at most twice, since what is in quotes cannot hold the same kind. */
static Problem *
read_entries(Reader *reader)
{
	Problem *problem = NULL;

	/* A backslash is what continued a line in a shell. */
	while (!problem && *(reader->at += strspn(reader->at, SEPARATORS "\\")))
		problem = read_entry(reader);
	return problem;
}

static bool
is_integer(const char *value)
{
	const char *digits = value + (value[0] == '-');

	return digits[0] && !digits[strspn(digits, DIGITS)];
}

static bool
has_suffix(const char *name, const char *suffix)
{
	return strlen(name) > strlen(suffix) &&
		   strcmp(name + strlen(name) - strlen(suffix), suffix) == 0;
}

/* `number` is 0 until it is given. */
static Problem *
take_count(const Property *property, const char *name, int most, bool has_default, int *number)
{
	long value = is_integer(property->value) ? strtol(property->value, NULL, 10) : 0;

	if (*number != 0)
		return problem_at(property->place, psprintf("A second value for %s is given", name));
	if (has_default && (value == -1 || pg_strcasecmp(property->value, "default") == 0))
		*number = BROKERS_DEFAULT;
	else if (value >= 1 && value <= most)
		*number = (int) value;
	else
		return problem_at(property->place,
						  psprintf("A number from 1 to %d is expected for %s", most, name));
	return NULL;
}

static Problem *
take_property(NewTopicsSetting *setting, Property *property)
{
	const char *name = property->name;

	if (is_among(name, PARTITIONS_NAMES))
		return take_count(property, "partitions", MOST_NEW_PARTITIONS, true, &setting->partitions);
	if (is_among(name, REPLICAS_NAMES))
		return take_count(property, "replication.factor", MOST_NEW_REPLICAS, true,
						  &setting->replicas);
	if (strcmp(name, "max.per.day") == 0)
		return take_count(property, "max_per_day", MOST_TOPICS_PER_DAY, false,
						  &setting->most_per_day);
	if (!strchr(name, '.') && strcmp(name, "preallocate") != 0)
		return problem_at(property->place, "A name is unknown");
	if (properties_get(setting->configs, name))
		return problem_at(property->place, "A name is repeated");
	if (has_suffix(name, ".ms") && !is_integer(property->value))
		return problem_at(property->place, "Milliseconds in digits, with no unit, are expected");
	if (has_suffix(name, ".bytes") && !is_integer(property->value))
		return problem_at(property->place, "Bytes in digits, with no unit, are expected");
	setting->configs = lappend(setting->configs, property);
	return NULL;
}

/*
 * Refuses a min.insync.replicas above the number of replicas. Brokers would create such a topic,
 * and older ones would then take no record for it.
 */
static Problem *
check_replicas(const NewTopicsSetting *setting)
{
	const char *in_sync = properties_get(setting->configs, "min.insync.replicas");

	if (!in_sync || setting->replicas <= 0 || strtol(in_sync, NULL, 10) <= setting->replicas)
		return NULL;
	return setting_problem("min.insync.replicas is more than replication.factor.",
						   "Lower the first, or raise the second.");
}

static Problem *
check_characters(const char *text)
{
	for (const char *c = text; *c; c++)
		if (IS_HIGHBIT_SET(*c))
			return problem_at(
				(int) (c - text) + 1,
				"A typographic quote, dash or space, or something else outside ASCII, "
				"was found");
	return NULL;
}

/* Whether the text is one of these words and nothing else. */
static bool
is_only(const char *text, const char *words)
{
	const char *start = syntax_skip_space(text);
	size_t length = strspn(start, LETTERS);

	return !*syntax_skip_space(start + length) &&
		   is_among(kafka_spelling(pnstrdup(start, length)), words);
}

Problem *
new_topics_parse(const char *text, NewTopicsSetting *setting)
{
	Reader reader = {.text = text, .at = text};
	bool is_on = is_only(text, " on true ");
	Problem *problem = check_characters(text);

	*setting = (NewTopicsSetting){0};
	if (!problem && !is_on && !is_only(text, " off false none "))
		problem = read_entries(&reader);
	for (int i = 0; !problem && i < list_length(reader.properties); i++)
		problem = take_property(setting, list_nth(reader.properties, i));
	setting->enabled = is_on || reader.properties != NIL;
	setting->partitions = setting->partitions ? setting->partitions : BROKERS_DEFAULT;
	setting->replicas = setting->replicas ? setting->replicas : BROKERS_DEFAULT;
	setting->most_per_day = setting->most_per_day ? setting->most_per_day : DEFAULT_PER_DAY;
	return problem ? problem : check_replicas(setting);
}
