/* What people type into settings and routes. A template must also print back as it was. */
#include "postgres.h"

#include "table/template.h"
#include "settings/kafka/new_topics.h"
#include "settings/syntax.h"
#include "support.h"

/* Whatever is accepted, the sender must take. */
static void
check_new_topics(const char *text)
{
	Message message = {.type = MESSAGE_CONFIGURE};
	NewTopicsSetting setting;
	ByteQueue queue = {0};

	if (new_topics_parse(text, &setting))
		return;
	message.configure.new_topics =
		(NewTopics){setting.enabled, setting.partitions, setting.replicas,
					(uint32) setting.most_per_day, NULL_BYTES};
	protocol_write(&queue, &message);
	if (protocol_read(&queue, TO_SENDER, &message) != READ_MESSAGE)
		abort();
	byte_queue_free(&queue);
}

int
LLVMFuzzerTestOneInput(const uint8 *data, size_t size)
{
	const char *text = pnstrdup((const char *) data, size);
	const char *problem;
	XLogRecPtr lsn;
	List *list = NIL;

	syntax_tables(text, &list);
	list = NIL;
	syntax_databases(text, &list);
	syntax_lsn(text, &lsn);
	syntax_brokers(text);
	syntax_slot(text);
	check_new_topics(text);
	check_new_topics(psprintf("partitions=%s", text));
	check_new_topics(psprintf("--replicas 2 --config cleanup.policy=compact%s", text));
	if ((list = template_parse(text, &problem)) && strcmp(template_print(list), text) != 0)
		abort();
	support_reset();
	return 0;
}
