"""Python imports this at start-up, which lets a drill reach into a site's worker without a hook in fedward."""

import sys

if "fedward.site.worker" in sys.orig_argv:
    from drill_fault import spoil

    from fedward.site.classifier_handlers import ClassifierHandlers

    honest = ClassifierHandlers.train

    def train(self, request, **options):
        update = honest(self, request, **options)
        arrays, count = spoil(self.site.name, request.round, update.arrays, update.image_count)
        return update.model_copy(update={"arrays": arrays, "image_count": count})

    ClassifierHandlers.train = train

if "nvflare.private.fed.app.client.worker_process" in sys.orig_argv:
    from drill_fault import wiretap

    wiretap()

if "nvflare.private.fed.app.server.server_train" in sys.orig_argv:
    import cheating_server  # noqa: F401
