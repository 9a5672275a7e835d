/*
 * The model's schema registry, behind sender/registry/registry.h. Each subject's latest is a JSON
 * schema.
 */
#include "model_kafka.h"

static void
end_request(void *argument)
{
	SchemaRequest *request = argument;

	if (model_random(model.registry_is_slow ? 100 : 3) > 0)
		return;
	request->call.returned = true;
	request->id = MODEL_SCHEMA_ID;
	request->result =
		model_goes_wrong() ? (SchemaResult) (SCHEMA_UNANSWERED + model_random(3)) : SCHEMA_FOUND;
}

void
registry_start(SchemaRequest *request)
{
	assert(request->subject);
	async_call_start(&request->call, end_request, request);
}
