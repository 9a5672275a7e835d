/* The model's controller, behind sender/kafka/admin.h. */
#include <stdio.h>

#include "model_kafka.h"

bool
model_has_created(const char *name)
{
	for (int i = 0; i < model.controller.created; i++)
		if (strcmp(model.controller.names[i % MODEL_MOST_CREATED], name) == 0)
			return true;
	return false;
}

static CreateResult
create(const char *name)
{
	ModelController *controller = &model.controller;
	ModelTopic *topic = model_topic(name);

	controller->asked++;
	if (model.down || controller->hangs || model_goes_wrong())
		return CREATE_UNSURE;
	if (topic ? topic->not_creatable : controller->refuses_others)
		return CREATE_DENIED;
	if (topic && controller->has_rival)
		topic->missing = false;
	if (topic ? !topic->missing : model_has_created(name))
		return CREATE_EXISTS;
	if (topic)
		topic->missing = false;
	snprintf(controller->names[controller->created++ % MODEL_MOST_CREATED],
			 sizeof(*controller->names), "%.15s", name);
	return model_goes_wrong() ? CREATE_UNSURE : CREATE_DONE;
}

static void
end_request(void *argument)
{
	AdminRequest *request = argument;

	assert(model.controller.busy);
	if (model_random(model.controller.hangs ? 200 : 4) > 0)
		return;
	for (int i = 0; i < request->count; i++)
	{
		request->topics[i].result = create(request->topics[i].name);
		strcpy(request->topics[i].words, "the model says so");
	}
	model.controller.busy = false;
	request->call.returned = true;
}

void
admin_start(const Config *config, AdminRequest *request)
{
	assert(config->creates_topics && !model.controller.busy);
	model.controller.busy = true;
	model.controller.has_client = request->count > 0;
	async_call_start(&request->call, end_request, request);
}
