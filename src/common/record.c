/*
 * The rules for the names of topics and subjects. The relay applies them when it routes a row, and
 * the sender again when it reads a record from the socket.
 */
#include "common/record.h"

bool
topic_is_legal(Bytes topic)
{
	if (topic.length == 0 || topic.length > TOPIC_MAX_LENGTH)
		return false;
	if (topic.length <= 2 && memcmp(topic.data, "..", topic.length) == 0)
		return false;
	for (size_t i = 0; i < topic.length; i++)
	{
		char c = topic.data[i];

		if (!((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
			  c == '.' || c == '_' || c == '-'))
			return false;
	}
	return true;
}

bool
subject_is_legal(Bytes subject)
{
	for (size_t i = 0; i < subject.length; i++)
		if ((unsigned char) subject.data[i] < ' ')
			return false;
	return subject.length > 0 && subject.length <= SUBJECT_MAX_LENGTH &&
		   !bytes_equal(subject, bytes_of(".")) && !bytes_equal(subject, bytes_of(".."));
}
