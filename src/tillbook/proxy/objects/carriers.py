"""The carrier of each kind of request about a stored object."""

from collections.abc import Awaitable, Callable

from starlette.responses import Response

from tillbook.providers.endpoints.endpoint import Endpoint
from tillbook.providers.endpoints.objects import base, caches, files, openai
from tillbook.providers.endpoints.responses import Responses
from tillbook.proxy.objects import responses
from tillbook.proxy.objects.caches import CacheChange, CacheCreation
from tillbook.proxy.objects.files import Download, FormUpload, ResumableUpload
from tillbook.proxy.objects.lists import Listing
from tillbook.proxy.objects.requests import Addition, Creation, Deletion, ObjectRequest
from tillbook.proxy.objects.vector_stores import Indexing
from tillbook.proxy.passage import Passage

CARRIERS: dict[type[Endpoint], Callable[[Passage], Awaitable[Response]]] = {
    base.OnObjects: ObjectRequest.carry,
    base.Creates: Creation.carry,
    base.Lists: Listing.carry,
    base.Deletes: Deletion.carry,
    files.UploadFile: FormUpload.carry,
    files.ResumableUpload: ResumableUpload.carry,
    files.DownloadFile: Download.carry,
    openai.AddItems: Addition.carry,
    openai.CreateVectorStore: Indexing.carry,
    openai.IndexFiles: Indexing.carry,
    caches.CreateCache: CacheCreation.carry,
    caches.UpdateCache: CacheChange.carry,
    Responses: responses.carry,
    openai.GetResponse: responses.Reading.carry,
    openai.CancelResponse: responses.Reading.carry,
    openai.DeleteResponse: responses.ResponseDeletion.carry,
}
