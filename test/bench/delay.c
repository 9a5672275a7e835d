/*
 * A TCP proxy on loopback that holds what passes for a fixed time, in each direction.
 *
 * usage: delay PORT TARGET-PORT MICROSECONDS
 */
#include "common.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>

#define PIECE_SIZE (256 * 1024)
#define PIECES 64

typedef struct Piece
{
	int64_t due;
	ssize_t size;
	char data[PIECE_SIZE];
} Piece;

typedef struct Direction
{
	int from;
	int to;
	Piece pieces[PIECES];
} Direction;

static int delay_us;

static void *
carry(void *argument)
{
	Direction *way = argument;
	uint64_t taken = 0, given = 0;

	for (bool open = true; open;)
	{
		const Piece *oldest = given < taken ? &way->pieces[given % PIECES] : NULL;
		int64_t left = oldest ? oldest->due - now_us() : 0;
		struct timespec timeout = {.tv_nsec = left * 1000};
		struct pollfd input = {.fd = way->from, .events = taken - given < PIECES ? POLLIN : 0};

		if (oldest && left <= 0)
		{
			open = send(way->to, oldest->data, oldest->size, MSG_NOSIGNAL) == oldest->size;
			given++;
		}
		else if (ppoll(&input, 1, oldest ? &timeout : NULL, NULL))
		{
			Piece *piece = &way->pieces[taken++ % PIECES];

			open = (piece->size = read(way->from, piece->data, PIECE_SIZE)) > 0;
			piece->due = now_us() + delay_us;
		}
	}
	shutdown(way->to, SHUT_RDWR);
	close(way->from);
	close(way->to);
	free(way);
	return NULL;
}

static void
start_carrying(int from, int to)
{
	Direction *way = malloc(sizeof(Direction));
	pthread_t thread;

	if (!way)
		err(1, "a connection");
	way->from = dup(from);
	way->to = dup(to);
	setsockopt(to, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
	pthread_create(&thread, NULL, carry, way);
	pthread_detach(thread);
}

static struct sockaddr_in
loopback(const char *port)
{
	return (struct sockaddr_in){
		.sin_family = AF_INET, .sin_port = htons(atoi(port)), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

int
main(int argc, char **argv)
{
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	struct sockaddr_in own, target;

	if (argc != 4)
		errx(2, "usage: delay PORT TARGET-PORT MICROSECONDS");
	own = loopback(argv[1]);
	target = loopback(argv[2]);
	delay_us = atoi(argv[3]);
	prctl(PR_SET_TIMERSLACK, 1);
	setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
	if (bind(listener, (struct sockaddr *) &own, sizeof(own)) || listen(listener, 64))
		err(1, "port %s", argv[1]);
	for (;;)
	{
		int client = accept(listener, NULL, NULL);
		int server = socket(AF_INET, SOCK_STREAM, 0);

		if (connect(server, (struct sockaddr *) &target, sizeof(target)) == 0)
		{
			start_carrying(client, server);
			start_carrying(server, client);
		}
		close(client);
		close(server);
	}
}
