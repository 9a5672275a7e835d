#include "sender/registry/subjects.h"
#include "sender/memory.h"

#define MOST_SUBJECTS 64

static void
drop(Subject **place)
{
	Subject *subject = *place;

	*place = subject->next;
	avro_schema_free(subject->avro);
	free((char *) subject->given.data);
	free(subject->ignored);
	free(subject->problem);
	free(subject);
}

Subject *
subjects_find(Subjects *subjects, uint32_t own_schema, bool is_json_schema, bool is_key,
			  Bytes given)
{
	Subject **place = &subjects->first, *found;

	for (int count = 1; (found = *place); count++)
		if (found->own_schema == own_schema && found->is_json_schema == is_json_schema &&
			found->is_key == is_key && bytes_equal(found->given, given))
			break;
		else if (count >= MOST_SUBJECTS && !found->is_asked)
			drop(place);
		else
			place = &found->next;
	if (found)
		*place = found->next;
	else
	{
		found = memory_zeroed(1, sizeof(Subject));
		*found = (Subject){.own_schema = own_schema,
						   .is_json_schema = is_json_schema,
						   .is_key = is_key,
						   .given = given.data ? bytes_of(memory_string(given)) : NULL_BYTES};
	}
	found->next = subjects->first;
	return subjects->first = found;
}

bool
subjects_are_asked(const Subjects *subjects)
{
	for (const Subject *subject = subjects->first; subject; subject = subject->next)
		if (subject->is_asked)
			return true;
	return false;
}

void
subjects_free(Subjects *subjects)
{
	while (subjects->first)
		drop(&subjects->first);
}
