/*
 * The syntax of pglsn_kafka.new_topics. Needs only palloc and lists.
 *
 * People paste it from kafka-topics.sh, a broker's properties or a connector's configuration, so it
 * takes their spellings and separators. Which topic settings exist is for the broker to say.
 */
#ifndef PGLSN_SETTINGS_KAFKA_NEW_TOPICS_H
#define PGLSN_SETTINGS_KAFKA_NEW_TOPICS_H

#include "common/protocol.h"
#include "settings/kafka/properties.h"

typedef struct NewTopicsSetting
{
	bool enabled;
	int partitions; /* or BROKERS_DEFAULT */
	int replicas;	/* likewise */
	int most_per_day;
	List *configs; /* of Property, each name once and as Kafka spells it */
} NewTopicsSetting;

extern Problem *new_topics_parse(const char *text, NewTopicsSetting *setting);

#endif
